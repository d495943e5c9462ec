# Writes glmnet.csv and glmnet_models.csv. Run from this folder: Rscript make_glmnet.R
# The data comes from a formula, which test_conventions.py repeats.
suppressMessages(library(glmnet))
i <- 1:60
X <- outer(i, 1:6, function(i, j) j * sin(i * i * j / 7) + cos(i) + j)
y <- X[, 1] - 0.4 * X[, 2] + 0.1 * X[, 5] + sin(3 * i * i)
classes <- as.numeric(y + 2 * cos(5 * i * i) > 1)
weights <- 1 + i %% 3
offset <- cos(2 * i) / 2
factors <- c(0, 1, 2, 1, 0.5, 3)
lams <- c(0.2, 0.05, 0.01)

path <- function(...) {
  fit <- glmnet(X, ..., lambda = lams, control = list(thresh = 1e-20, epsnr = 1e-14, maxit = 1e7))
  t(as.matrix(coef(fit)))
}
fits <- list(
  lasso = path(y),
  unstandardised = path(y, standardize = FALSE),
  factors = path(y, weights = weights, offset = offset, penalty.factor = factors),
  net_by_name = path(y, family = "gaussian", alpha = 0.5),
  net_by_object = path(y, family = gaussian(), alpha = 0.5),
  ridge = path(y, family = gaussian(), alpha = 0),
  logistic = path(classes, family = "binomial"),
  logistic_net = path(classes, family = "binomial", alpha = 0.5, weights = weights, offset = offset)
)
rows <- data.frame(case = rep(names(fits), each = length(lams)), signif(do.call(rbind, fits), 10),
                   row.names = NULL)
names(rows)[2] <- "intercept"
write.csv(rows, "glmnet.csv", row.names = FALSE, quote = FALSE)

# The further models, on Motor Trend's cars of 1974 (Henderson and Velleman, 1981).
X <- as.matrix(mtcars[c("cyl", "disp", "hp", "drat", "wt")])
lams <- 0.1
terms <- function(...) {
  fit <- glmnet(X, ..., lambda = lams, control = list(thresh = 1e-20, epsnr = 1e-14, maxit = 1e7))
  sapply(c(coef(fit)), as.vector)
}
fits <- list(
  poisson = terms(mtcars$carb, family = "poisson", offset = log(mtcars$gear)),
  multinomial = terms(mtcars$gear, family = "multinomial"),
  grouped = terms(mtcars$gear, family = "multinomial", type.multinomial = "grouped"),
  mgaussian = terms(cbind(mtcars$mpg, mtcars$qsec), family = "mgaussian"),
  limits = terms(mtcars$mpg, lower.limits = -0.5, upper.limits = 2)
)
rows <- data.frame(case = rep(names(fits), sapply(fits, ncol)), signif(t(do.call(cbind, fits)), 10),
                   row.names = NULL)
names(rows)[-1] <- c("intercept", colnames(X))
write.csv(rows, "glmnet_models.csv", row.names = FALSE, quote = FALSE)
