# Writes mixed.json: mixed models and variance functions as R fits them. Run from the project's
# root, with nlme, lme4, lmerTest, car and jsonlite:  Rscript tests/reference/mixed.R
suppressMessages({library(nlme); library(lmerTest)})
set.seed(1)
d <- expand.grid(t = 1:4, id = 1:24)
d <- transform(d, arm = c("a", "b", "c")[id %% 3 + 1], rater = sample(7, 96, TRUE),
               n = sample(5, 96, TRUE), x = round(runif(96, 1, 5), 2))
noise <- c(replicate(24, arima.sim(list(ar = 0.4), 4))) * d$x^0.6
d$y <- with(d, round(8 + 2 * x + (arm == "b") * t + rnorm(24, 0, 3)[id] + rnorm(24)[id] * t +
                     rnorm(7, 0, 1.5)[rater] + noise, 2))
d <- d[-sample(96, 9), ]
rownames(d) <- NULL
oats <- read.csv("data/oats.csv")[-c(3, 17, 18, 40, 66), ]
ovary <- read.csv("data/ovary.csv")

mixed <- function(fit, limits = FALSE) {
  table <- coef(summary(fit))
  tests <- car::Anova(fit)
  parts <- as.data.frame(VarCorr(fit))
  effects <- as.data.frame(ranef(fit))
  values <- list(
    llf = c(logLik(fit)), aic = AIC(fit), params = table[, 1], bse = table[, 2], df = table[, 3],
    p = table[, 5], F = I(tests$Chisq / tests$Df), df_den = tail(anova(fit)$DenDF, 1),
    sd = sort(parts$sdcor[is.na(parts$var2)]), effects = sort(effects$condval),
    condsd = sort(effects$condsd), conditional = head(resid(fit))
  )
  if (limits) values$limits <- unname(confint(fit, "theta_", quiet = TRUE))
  values
}
general <- function(fit) {
  table <- summary(fit)$tTable
  list(llf = c(logLik(fit)), aic = AIC(fit), params = table[, 1], bse = table[, 2], sigma = fit$sigma)
}
tight <- lmerControl("bobyqa")
slopes <- lmer(y ~ x + t + (t | id), d, REML = FALSE, control = tight)
intercepts <- lmer(y ~ x + t + (1 | id), d, REML = FALSE, control = tight)
out <- list(data = as.list(d), test = anova(intercepts, slopes)$`Pr(>Chisq)`[2])
out$lmer <- list(
  slopes = mixed(lmer(y ~ x + arm * t + (t | id), d, control = tight)),
  uncorrelated = mixed(lmer(y ~ x + t + (t || id), d, control = tight)),
  crossed = mixed(lmer(y ~ x + arm + (1 | id) + (1 | rater), d, control = tight)),
  weighted = mixed(lmer(y ~ x + t + (1 | id), d, weights = n, control = tight)),
  nested = mixed(lmer(yield ~ Variety * factor(nitro) + (1 | Block / Variety), oats, control = tight)),
  ml = mixed(slopes, TRUE)
)
careful <- lmeControl(maxIter = 200, msMaxIter = 200, tolerance = 1e-9)
out$nlme <- lapply(list(
  power = lme(y ~ x + t, d, ~ 1 | id, weights = varPower(form = ~ x)),
  of_mean = lme(y ~ x + t, d, ~ 1 | id, weights = varPower(), control = careful),
  gls_of_mean = gls(y ~ x + t, d, weights = varPower()),
  combined = gls(y ~ x + t, d, corAR1(form = ~ t | id),
                 varComb(varIdent(form = ~ 1 | arm), varExp(form = ~ t))),
  unstructured = gls(y ~ x + t, d, corSymm(form = ~ t | id), varIdent(form = ~ 1 | t)),
  held = gls(y ~ x + t, d, corAR1(form = ~ t | id), method = "ML", control = glsControl(sigma = 2)),
  serial = lme(follicles ~ sin(2 * pi * Time), ovary, ~ 1 | Mare, corARMA(p = 1, q = 1))
), general)
# nlme widens ML errors for having estimated sigma, even where it is held.
out$nlme$held$bse <- out$nlme$held$bse * sqrt(1 - 3 / nrow(d))
writeLines(jsonlite::toJSON(out, digits = I(8), auto_unbox = TRUE), "tests/reference/mixed.json")
