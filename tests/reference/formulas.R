# Writes formulas.json: what model.matrix, lm and predict make of typed and generated formulas.
# Run from the project's root: Rscript tests/reference/formulas.R
library(splines)
set.seed(1)

rows <- function(n) data.frame(
  x = round(rnorm(n), 2), z = round(runif(n, 1, 9), 2), w = round(rexp(n) + 0.1, 2),
  t = sample(rep_len(1:4, n)), dose = sample(rep_len(c(0, 0.5, 1), n)),
  f = sample(rep_len(c("a", "b", "c"), n)), g = sample(rep_len(c("u", "v"), n)),
  wet = sample(rep_len(c(TRUE, FALSE), n)), row = sample(rep_len(1:6, n))
)
d <- rows(60)
new <- rows(6)
new$z[1:2] <- c(0.5, 9.7)  # Past the data.
d$y <- round(5 + d$x + log(d$z) + (d$f == "b") + rnorm(60) / 2, 2)
d$rep <- paste0("r", (d$row + 1) %/% 2)
new$rep <- paste0("r", c(1, (new$row[-1] + 1) %/% 2))
d$h <- ifelse(d$f == "c", "p", sample(c("p", "q"), 60, TRUE))  # f:h has an empty cell.
new$h <- rep(c("p", "q"), 3)
d$gappy <- replace(d$w * 2 + d$x^2, c(3, 17, 40), NA)
new$gappy <- new$w + 1

typed <- c(
  "1", "x", "x - 1", "0 + x", "-1 + f", "f - 1 + 1", "x - 0", "x + x", "x:x", "x^2", "x * z",
  "f * g", "f:g", "f:g - 1", "f / g", "f / x", "g %in% f + f", "(f + g + x)^2", "(f + g) / x",
  "f * g * x - f:g:x", "f * g - f", "x:f", "x + x:f", "f + x:f", "x:z + x:f", "0 + x:f + g",
  "0 + f + g", "(1 + x) * f", "x * (0 + f)", "f + g + x - (g + x)", "wet", "wet:x", "wet - 1",
  "factor(t)", "factor(t) + t:x", "factor(t) + I(t * x)", "as.factor(t) * x", "factor(dose)",
  "factor(dose):x + dose", "ordered(t)", "factor(t, levels = 4:1)",
  "factor(f, levels = c('c', 'a', 'b'), labels = c('C', 'A', 'A'))", "relevel(factor(f), 'b')",
  "relevel(factor(t), ref = 3)", "relevel(factor(t), '2')", "C(factor(f), sum)",
  "C(factor(t), contr.helmert) * x", "C(factor(t), poly)", "C(factor(f), base = 2)",
  "interaction(f, g)", "interaction(f, h)", "interaction(t, wet):x", "I(x > 0)", "I(x > 0) - 1",
  "I(x > 0):z", "(x > 0)", "x > 0", "(x > 0) * f", "!wet", "I((z > 3) + (z > 6))",
  "I(wet + wet)", "I(x * wet)", "I(-x^2)", "I(2^-w)", "I(z^2^0.5)", "I(z / w / 2)",
  "I(x - z - w)", "I(t %% 2)", "I(-t %% 3)", "I(z %/% 2)", "I(x %% 1 * 2)", "I(!x > 0 & z > 4)",
  "I(x > 0 | z > 6 & wet)", "I(f == 'a')", "I(f != 'a' & g == 'u')", "I(t == '2')",
  "I(f %in% c('a', 'b'))", "I(t %in% 2:3)", "I(!f %in% 'a')", "I(ordered(f) >= 'b')",
  "as.numeric(factor(f))", "as.numeric(factor(dose))", "as.numeric(x > 0)", "as.integer(z)",
  "as.numeric(as.character(factor(dose)))", "ifelse(x > 0, x, 0)", "ifelse(wet, 'w', f)",
  "ifelse(f == 'a', z, w)", "ifelse(x > 0, TRUE, FALSE):z", "ifelse(z > 2, z, NA)",
  "ifelse(is.na(gappy), 0, gappy) + is.na(gappy)", "pmax(x, 0)", "pmin(z, w, 2)",
  "pmax(gappy, w, na.rm = TRUE)", "log(z, 2) + log10(w)", "log(w, base = 3)", "exp(x) + sqrt(z)",
  "round(z) + round(x, 1)", "abs(x) + sign(x)", "sin(2 * pi * z) + cos(2 * pi * z)",
  "atan2(x, z)", "qlogis(z / 10)", "I(x - mean(x))", "I((z - mean(z)) / sd(z))",
  "I(z > median(z))", "I(z / max(z)):f", "scale(z)", "scale(z, scale = FALSE):f",
  "scale(z, center = FALSE)", "scale(z, 2, 3)", "gappy + scale(z):f", "gappy + ns(z, 3)",
  "x + offset(z)", "offset(log(z)) + offset(w)", "f + offset(2 * x) - 1", "poly(z, 3)",
  "poly(z, 2, raw = TRUE)", "poly(z, degree = 2, raw = T):f", "poly(x, z, degree = 2)",
  "poly(z, 2) * f", "poly(log(z), 2) - 1", "bs(z)", "bs(z, df = 5)", "bs(z, 4, degree = 2)",
  "bs(x, knots = 0)", "bs(z, knots = c(3, 6), degree = 1)", "bs(z, df = 5, intercept = TRUE)",
  "bs(z, df = 4, Boundary.knots = c(0, 10))", "bs(z, df = 4, intercept = TRUE) - 1", "ns(z)",
  "ns(z, 3)", "ns(z, df = 2):g", "ns(z, knots = c(3, 5))", "ns(z, 4, intercept = TRUE) - 1",
  "ns(z, knots = 4, Boundary.knots = c(2, 8))", "ns(z, knots = quantile(z, c(0.3, 0.6)))",
  "z + ns(z, 3)", "cut(w, 3)", "cut(z, c(0, 3, 6, 10))", "cut(t, 0:4, right = TRUE)",
  "cut(t, c(1, 2, 4), include.lowest = TRUE)", "cut(t, c(1, 3, 5), right = FALSE)",
  "cut(z, c(-Inf, 4, Inf), labels = c('low', 'high')) * x", "cut(z, seq(0, 10, by = 2.5), labels = FALSE)",
  "f * h", "f * h * x", "rep + factor(row)", "rep / factor(row) + x", "x + I(2 * x)",
  "factor(row) + rep", "I(x * c(1, 2))", "I(f == c('a', 'b'))", "log(x)", "I(f > 'a')",
  "ifelse(wet, factor(f), 0)", "1 * x + z", "x + y"
)
typed <- c(
  paste("y ~", typed), "log(y) ~ x", "y - z ~ x", "y^2 / w ~ f", "I(y > 6) ~ x", "scale(y) ~ x",
  "y ~ . - rep - h - gappy + log(z) + gappy", "log(y / z) ~ log(w) + . - rep - h",
  "y ~ x:f + . - rep - h - row"
)

pick <- function(...) { options <- c(...); options[sample.int(length(options), 1)] }
number <- function(depth) {
  if (depth == 0) return(pick("x", "z", "w", "t", "dose"))
  a <- number(depth - 1)
  b <- number(sample(0:(depth - 1), 1))
  pick(
    paste(a, pick("+", "-", "*"), b), sprintf("(%s) / (1 + (%s)^2)", a, b),
    sprintf("%s(%s)", pick("abs", "tanh", "floor", "cos"), a), sprintf("-%s %%%% 3", a),
    sprintf("%s(%s, %s)", pick("pmin", "pmax"), a, b), sprintf("%s * (%s)", a, condition(0)),
    sprintf("ifelse(%s, %s, %s)", condition(depth - 1), a, b)
  )
}
condition <- function(depth) {
  if (depth == 0) return(pick("x > 0", "z <= 5", "wet", "f == 'b'", "t %in% c(1, 3)", "g != 'u'"))
  paste0(pick("", "!"), condition(depth - 1), pick(" & ", " | "), condition(0))
}
variable <- function() pick(
  "x", "z", "w", "f", "g", "h", "wet", "factor(t)", "factor(dose)", "poly(z, 2)", "ns(w, 2)",
  "scale(x)", sprintf("I(%s)", number(2)), sprintf("I(%s)", condition(1))
)
side <- function(depth) {
  if (depth == 0) return(variable())
  a <- side(depth - 1)
  b <- side(sample(0:(depth - 1), 1))
  pick(
    paste(a, pick("+", "+", "*", ":", "/", "%in%"), b), sprintf("(%s + %s)^2", variable(), b),
    sprintf("(%s):%s", a, variable()), sprintf("%s + %s - %s", a, b, variable())
  )
}
generated <- replicate(120, paste("y ~", side(2), pick("", "", "", "- 1", "+ offset(w)")))

describe <- function(text) suppressWarnings({
  fit <- tryCatch(lm(as.formula(text), d, na.action = na.exclude), error = function(e) NULL)
  if (is.null(fit)) return(NULL)
  # Predicting beside the data keeps a factor's levels. R recomputes a mean or a cut, and we do not.
  recomputed <- grepl("(mean|sd|median|[^p]max|quantile)\\(|cut\\(w|scale\\(y", text)
  both <- rbind(d[names(new)], new)
  predicted <- if (!recomputed) tryCatch(tail(predict(fit, both), 6), error = function(e) NULL)
  estimable <- NULL
  if (!is.null(predicted)) {
    rhs <- delete.response(terms(fit))
    frame <- model.frame(rhs, both, xlev = fit$xlevels, na.action = na.pass)
    added <- tail(model.matrix(rhs, frame, contrasts.arg = fit$contrasts), 6)
    rank_with <- function(row) if (anyNA(row)) NA else qr(rbind(model.matrix(fit), row))$rank
    estimable <- apply(added, 1, rank_with) %in% fit$rank
  }
  list(
    formula = trimws(text), rank = fit$rank, fitted = unname(fitted(fit)),
    matrix = unname(head(model.matrix(fit), 3)),
    predicted = if (!is.null(predicted)) unname(replace(predicted, !estimable, NA))
  )
})
cases <- Filter(Negate(is.null), lapply(unique(c(typed, generated)), describe))
json <- function(value) jsonlite::toJSON(value, digits = I(9), auto_unbox = TRUE, na = "null",
                                         null = "null", dataframe = "columns")
writeLines(c(
  sprintf('{"data": %s,\n"new": %s,\n"cases": [', json(d), json(new)),
  paste(sapply(cases, json), collapse = ",\n"), "]}"
), "tests/reference/formulas.json")
