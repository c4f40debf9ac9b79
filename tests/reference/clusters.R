# Writes clusters.json: spdep's local Moran's I for log zinc in the Meuse data.
# Run from the project's root: Rscript tests/reference/clusters.R
suppressMessages(library(spdep))

d <- read.csv("data/meuse.csv")
xy <- as.matrix(d[c("x", "y")])
near <- dnearneigh(xy, 0, 400)
inverse <- lapply(nbdists(near, xy), function(distance) 1 / distance)
columns <- function(weights) unname(localmoran(log(d$zinc), weights, conditional = TRUE)[, 1:4])
values <- list(band = columns(nb2listw(near)), inverse = columns(nb2listw(near, inverse)))
jsonlite::write_json(values, "tests/reference/clusters.json", digits = I(10))
