# Writes means.json: emmeans and lmerTest on a simulated, unbalanced split plot, and ptukey.
# Run from the project's root: Rscript tests/reference/means.R
suppressMessages({library(lmerTest); library(emmeans)})
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE, msg.nesting = FALSE)
set.seed(1)

d <- expand.grid(v = letters[1:4], water = c("dry", "mid", "wet"), rep = paste0("r", 1:5))
d$plot <- paste(d$rep, d$water)
d$x <- round(runif(60, 1, 9), 2)
d$grazed <- rbinom(60, 1, 0.3)
d$block <- ifelse(d$rep == "r1", sample(3, 60, TRUE), sample(2, 60, TRUE))
d$row <- 10 * as.integer(d$rep) + d$block
d$y <- round(exp(1 + as.integer(d$v) * (0.1 + d$x / 40) + (d$water == "wet") / 2 + d$grazed / 5 +
  rnorm(15, 0, 0.3)[factor(d$plot)] + rnorm(60, 0, 0.2)), 2)
d <- d[-c(2, 7, 21, 40, 41), ]

# emmeans finds a transformation in the call, so the formula is written into it.
tight <- lmerControl(optCtrl = list(xtol_abs = 1e-10, ftol_abs = 1e-12))
mixed <- function(f) eval(bquote(lmer(.(f), d, control = tight)))
table <- function(grid, ...) {
  s <- summary(grid, infer = TRUE, ...)
  limits <- attr(s, "clNames")
  list(centre = s[[attr(s, "estName")]], se = s$SE, lower = s[[limits[1]]], upper = s[[limits[2]]],
       p = s$p.value, df = s$df)
}
plain <- mixed(y ~ v * water + x + grazed + (1 | plot))
within <- emmeans(plain, ~ water | v)
logged <- emmeans(mixed(log(y) ~ v + water + (1 | plot)), ~ v)
curved <- mixed(y ~ v * x + I(x^2) + water + (1 | plot))
trends <- emtrends(curved, ~ v, "x", delta.var = 1e-6)
back <- function(f) emmeans(eval(bquote(lm(.(f), d))), ~ v, type = "response")
rows <- lm(y ~ rep + factor(row) + v, d)
cases <- list(
  within = table(within),
  within_tukey = table(pairs(within)),
  within_control = table(contrast(within, "trt.vs.ctrl"), adjust = "sidak"),
  cells = table(pairs(emmeans(plain, ~ water * v)), adjust = "none"),
  log = table(logged, type = "response"),
  ratios = table(pairs(logged), type = "response"),
  log10 = table(back(log10(y) ~ v + x)),
  log10_ratios = table(pairs(back(log10(y) ~ v + x))),
  shifted = table(back(log(y + 1) ~ v + x)),
  root = table(back(sqrt(y) ~ v + x)),
  root_pairs = table(pairs(regrid(back(sqrt(y) ~ v + x)))),
  slopes = table(trends),
  slopes_at = table(emtrends(curved, ~ v, "x", at = list(x = 2), delta.var = 1e-6)),
  slope_pairs = table(pairs(trends)),
  rows = table(emmeans(rows, ~ v)),
  reps = table(emmeans(rows, ~ rep)),
  each_row = table(emmeans(rows, ~ row)),
  blocks = table(emmeans(lm(y ~ rep / block + v, transform(d, block = factor(block))), ~ v))
)
tukey <- expand.grid(q = c(0.5, 2, 4, 6), means = c(3, 10, 56), df = c(5.5, 17.3, 240))
tukey$p <- with(tukey, ptukey(q, means, df, lower.tail = FALSE))
jsonlite::write_json(list(data = d, cases = cases, tukey = tukey), "tests/reference/means.json",
  dataframe = "columns", digits = I(9), na = "null")
