# A bootstrap of a linear model.
set.seed(1)
x <- matrix(rnorm(20000), ncol = 10)
y <- x %*% (1:10) + rnorm(nrow(x))
total <- 0
for (step in 1:40) {
  for (draw in 1:40) {
    rows <- sample(nrow(x), replace = TRUE)
    total <- total + sum(lm.fit(x[rows, ], y[rows])$coefficients)
  }
  cat(step, sprintf("%.15g", total), "\n")
  flush(stdout())
}
