set.seed(1)
slopes <- c()
for (round in 1:80) {
  samples <- replicate(150, coef(lm(mpg ~ wt, mtcars[sample(32, replace = TRUE), ]))[2])
  slopes <- c(slopes, mean(samples))
  cat(round, "\n", file = "progress", append = TRUE)
}
writeLines(format(slopes, digits = 15), "result")
