# Reference values for tests/test_glm.py. Run from the project's root.
suppressMessages({library(glmmTMB); library(emmeans)})
ovary <- read.csv("data/ovary.csv"); meuse <- read.csv("data/meuse.csv", na.strings = c("", "NA"))[1:70, ]
ovary$when <- factor(ovary$visit); ovary$mare <- factor(ovary$Mare)
meuse$place <- numFactor(meuse$x / 1000, meuse$y / 1000); meuse$all <- factor(1)
record <- function(fit) {
  table <- coef(summary(fit)); if (is.list(table)) table <- table$cond
  list(llf = as.numeric(logLik(fit)), aic = AIC(fit), params = table[, 1], bse = table[, 2])
}
tight <- glm.control(1e-14)
plain <- glm(follicles ~ Time + offset(log(visit)), poisson, ovary, control = tight)
ovary$phase <- cut(ovary$visit, c(0, 10, 20, 40)); ovary$many <- ovary$follicles > 11
means <- emmeans(glm(many ~ phase, binomial, ovary, control = tight), "phase", type = "response")
found <- list(
  plain = c(record(plain), list(deviance = head(residuals(plain)), p = coef(summary(plain))[, 4],
                                pearson = head(residuals(plain, "pearson")))),
  odds = list(means = summary(means)[, -1], pairs = summary(pairs(means))[, -1]),
  series = record(glmmTMB(follicles ~ Time + ar1(0 + when | mare), ovary, poisson)),
  slopes = record(glmmTMB(cbind(follicles, 25 - follicles) ~ Time + (Time | mare), ovary, binomial)),
  presence = record(glmmTMB(I(follicles > 11) ~ Time + (1 | mare), ovary, binomial)),
  counts = record(glmmTMB(copper ~ dist + (1 | landuse) + exp(0 + place | all), meuse, poisson)),
  spread = record(glmmTMB(lead ~ dist + exp(0 + place | all), meuse, nbinom2)),
  amounts = record(glmmTMB(zinc ~ dist + (1 | landuse), meuse, Gamma("log")))
)
jsonlite::write_json(found, "tests/reference/glm.json", digits = 10, auto_unbox = TRUE, dataframe = "columns")
