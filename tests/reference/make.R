# Writes the reference values of the tests. Run from the project's root, with the packages nlme,
# gstat, sp, car, emmeans and jsonlite:  Rscript tests/reference/make.R
suppressMessages({library(nlme); library(gstat); library(sp); library(emmeans)})
meuse <- read.csv("data/meuse.csv")
wheat <- transform(read.csv("data/wheat2.csv"), Block = factor(Block), variety = factor(variety))
ovary <- read.csv("data/ovary.csv")
huron <- read.csv("data/lake_huron.csv")

describe <- function(fit, residuals = FALSE) {
  table <- summary(fit)$tTable
  values <- list(
    llf = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), sigma = fit$sigma,
    params = table[, 1], bse = table[, 2], pvalues = table[, 4],
    lower = intervals(fit, which = "coef")$coef[, 1],
    sequential = anova(fit)$`F-value`, marginal = anova(fit, type = "marginal")$`F-value`,
    correlation = I(unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE)))
  )
  if (residuals) values$normalized <- c(resid(fit, type = "normalized"))
  values
}
out <- list(versions = sapply(c("nlme", "gstat", "emmeans"), function(p) format(packageVersion(p))))

families <- list(Exponential = corExp, Gaussian = corGaus, Spherical = corSpher, Linear = corLin,
                 Ratio = corRatio)
for (name in names(families)) for (method in c("REML", "ML")) {
  key <- paste(name, method)
  held <- families[[name]](c(300, 0.3), ~ x + y, nugget = TRUE, fixed = TRUE)
  fit <- gls(log(copper) ~ elev + factor(ffreq) + sqrt(dist), meuse, held, method = method)
  out$held[[key]] <- describe(fit, method == "ML")
  if (name == "Linear") next
  # nlme stops at local maxima, so take the best of many starts.
  fits <- lapply(seq(150, 1500, by = 75), function(range) try(silent = TRUE, gls(
    log(copper) ~ sqrt(dist), meuse, families[[name]](c(range, 0.3), ~ x + y, nugget = TRUE),
    method = method)))
  fits <- Filter(function(fit) inherits(fit, "gls"), fits)
  out$estimated[[key]] <- describe(fits[[which.max(sapply(fits, logLik))]])
}

ols <- lm(log(copper) ~ elev + factor(ffreq) + sqrt(dist), meuse)
out$ols <- list(standardized = rstandard(ols), cooks = cooks.distance(ols),
                leverage = hatvalues(ols), vif = car::vif(ols)[, 1],
                shapiro = shapiro.test(resid(ols))$p.value)

points <- meuse
coordinates(points) <- ~ x + y
bins <- function(...) as.list(variogram(elev ~ 1, points, ...)[, c("np", "dist", "gamma")])
out$variograms <- list(
  default = bins(), cressie = bins(cressie = TRUE, cutoff = 900.5, width = 900.5 / 9),
  edges = bins(boundaries = c(0, 75.5, 200.5, 600.5)),
  directions = bins(alpha = c(10, 70, 130)), narrow = bins(alpha = 40, tol.hor = 12)
)
curve <- fit.variogram(variogram(log(zinc) ~ 1, points), vgm(0.6, "Sph", 900, 0.05))
out$curve <- list(nugget = curve$psill[1], partial_sill = curve$psill[2], range = curve$range[2],
                  sse = attr(curve, "SSErr"))

fit <- gls(log(copper) ~ sqrt(dist), meuse, corExp(c(300, 0.3), ~ x + y, nugget = TRUE, fixed = TRUE))
new <- data.frame(x = 179500 + 200 * 0:4, y = 330500 + 450 * 0:4, dist = 0.1 * 1:5)
coordinates(new) <- ~ x + y
krige_with <- function(family, ...) {
  model <- vgm(0.7, family, 300, 0.3, ...)
  kriged <- krige(log(copper) ~ sqrt(dist), points, new, model, debug.level = 0)
  list(mean = kriged$var1.pred, unit_variance = kriged$var1.var)
}
out$kriging <- list(exponential = krige_with("Exp"), matern = krige_with("Mat", kappa = 1.7),
                    anisotropic = krige_with("Sph", anis = c(30, 0.4)))

trial <- gls(yield ~ Block + variety, wheat,
             corGaus(c(11, 0.25), ~ longitude + latitude, nugget = TRUE, fixed = TRUE))
grid <- emmeans(trial, "Block", mode = "df.error", df = 165)
out$means <- as.list(summary(grid)[, c("emmean", "SE", "lower.CL")])
for (adjust in c("tukey", "holm", "sidak", "bonferroni")) out$pairs[[adjust]] <- as.list(
  summary(pairs(grid, adjust = adjust), infer = TRUE)[, c("estimate", "SE", "lower.CL", "p.value")])
crossed <- lm(log(copper) ~ factor(lime) * elev + factor(soil) + sqrt(dist), meuse)
out$crossed <- as.list(summary(suppressMessages(emmeans(crossed, "lime")))[, c("emmean", "SE")])

gappy <- ovary[seq_len(nrow(ovary)) %% 7 != 3, ]
cycle <- follicles ~ sin(2 * pi * Time)
out$temporal <- list(
  AR1 = describe(gls(cycle, gappy, corAR1(0.5, ~ visit | Mare))),
  ARMA = describe(gls(cycle, gappy, corARMA(c(0.5, 0), ~ visit | Mare, p = 1, q = 1))),
  CAR1 = describe(gls(cycle, gappy, corCAR1(0.01, ~ Time | Mare))),
  CompoundSymmetry = describe(gls(cycle, gappy, corCompSymm(0.2, ~ 1 | Mare))),
  held = describe(gls(cycle, gappy, corARMA(c(0.5, 0.2, 0.4), ~ visit | Mare, p = 2, q = 1,
                                            fixed = TRUE)), TRUE)
)
level <- replace(huron$level, c(10, 11, 50), NA)
forecast <- predict(arima(huron$level, c(1, 0, 1), fixed = c(0.7, 0.3, NA), transform.pars = FALSE,
                          optim.control = list(reltol = 1e-14)), 5)
out$series <- list(
  acf = c(acf(level, 9, plot = FALSE, na.action = na.pass)$acf)[-1],
  pacf = c(pacf(LakeHuron, 9, plot = FALSE)$acf),
  ljung_box = sapply(1:9, function(k) Box.test(huron$level, k, "Ljung")$statistic),
  theory = ARMAacf(c(1.3, -0.4), c(3, 2), 8)[-1], partial = ARMAacf(c(1.3, -0.4), c(3, 2), 8, TRUE),
  forecast = c(forecast$pred)
)
writeLines(jsonlite::toJSON(out, digits = I(12), auto_unbox = TRUE, pretty = TRUE),
           "tests/reference/values.json")
