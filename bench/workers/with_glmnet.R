# The protocol is described in __init__.py.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
in_folder <- function(name) file.path(arguments[1], name)
read <- function(name, type = "double", size = 8) {
  readBin(in_folder(name), type, file.size(in_folder(name)) / size)
}
count <- as.integer(arguments[4])
columns <- function(name) asplit(matrix(read(name), ncol = count), 2)
ys <- lapply(columns("y"), as.vector)
grids <- lapply(columns("lams"), as.vector)
outputs <- as.integer(arguments[7])
if (outputs > 1) ys <- lapply(ys, matrix, ncol = outputs, byrow = TRUE)
n <- NROW(ys[[1]])

read_sparse <- function() {
  starts <- read("indptr", "integer", 4)
  list(new("dgCMatrix", i = read("indices", "integer", 4), p = starts, x = read("X"),
           Dim = c(n, length(starts) - 1L)))
}

# A few rows at a time, so that a large X is held only once.
read_dense <- function(size) {
  p <- file.size(in_folder("X")) / size / count / n
  values <- file(in_folder("X"), "rb")
  on.exit(close(values))
  lapply(ys, function(y) {
    X <- matrix(0, n, p)
    for (rows in split(seq_len(n), as.integer(seq_len(n) * p / 2^23))) {
      X[rows, ] <- matrix(readBin(values, "double", length(rows) * p, size), ncol = p, byrow = TRUE)
    }
    X
  })
}

Xs <- switch(arguments[5], sparse = read_sparse(), float32 = read_dense(4), read_dense(8))
method <- sub("cv ", "", arguments[3])
fit_path <- if (method == arguments[3]) glmnet else function(X, y, ...) {
  cv.glmnet(X, y, ..., foldid = (seq_along(y) - 1) %% 10 + 1)$glmnet.fit
}
glmnet.control(fdev = 0, devmax = 1)
invisible(gc())

loss <- arguments[2]
penalty <- arguments[6]

# A list of fits, which together have all the outputs.
solve <- function(X, y, lams, tol) {
  path <- function(y, ...) {
    fit_path(X, y, lambda = lams, standardize = FALSE, ...,
             alpha = switch(penalty, elastic_net = 0.5, ridge = 0, 1),
             lower.limits = if (penalty == "nonnegative") 0 else -Inf,
             control = if (tol > 0) list(thresh = tol, maxit = 1e9) else list())
  }
  if (loss == "squared" && penalty != "multi_task") {
    if (outputs == 1) return(list(path(y, type.gaussian = method)))
    return(lapply(seq_len(outputs), function(k) path(y[, k], type.gaussian = method)))
  }
  list(switch(loss,
    squared = path(y, family = "mgaussian"),
    logistic = path(y, family = "binomial", type.logistic = method),
    poisson = path(y, family = "poisson"),
    multinomial = path(y, family = "multinomial",
                       type.multinomial = if (penalty == "lasso") "ungrouped" else "grouped")))
}

triples <- function(fits, problem) {
  first <- (problem - 1) * length(grids[[1]])
  betas <- unlist(lapply(fits, function(fit) fit$beta))
  levels <- unlist(lapply(fits, function(fit) asplit(rbind(fit$a0), 1)), recursive = FALSE)
  unlist(Map(function(beta, a0, k) {
    entries <- mat2triplet(beta)
    rbind(first + c(seq_along(a0), entries$j) - 1,
          c(0 * seq_along(a0), entries$i) * outputs + k - 1, c(a0, entries$x))
  }, betas, levels, seq_len(outputs)))
}

requests <- file("stdin", "r")
cat("ready\n")
while (length(line <- readLines(requests, 1))) {
  start <- Sys.time()
  fits <- Map(solve, Xs, ys, grids, as.numeric(line))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(unlist(Map(triples, fits, seq_len(count)), use.names = FALSE), in_folder("result"))
  cat(seconds, "\n")
  flush(stdout())
}
