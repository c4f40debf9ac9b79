# Reference values for tests/test_space_time_variograms.py. Run from the project's root.
suppressMessages({library(sp); library(spacetime); library(gstat)})
set.seed(1)
columns <- function(v) list(pairs = v$np, lag = v$dist, gamma = v$gamma)

# Twelve stations on fifteen days, with a fifth of the readings missing.
stations <- data.frame(x = round(runif(12, 0, 100), 1), y = round(runif(12, 0, 100), 1))
days <- as.Date("2024-03-01") + 0:14
z <- round(rep(rnorm(12), 15) + rep(cumsum(rnorm(15)), each = 12) + rnorm(180), 2)
z[sample(180, 36)] <- NA
network <- STFDF(SpatialPoints(stations), days, data.frame(z = z))
lagged <- variogramST(z ~ 1, network, tlags = 0:3, cutoff = 80, width = 20, progress = FALSE)
lagged <- lagged[lagged$np > 0, ]

# gstat limits the azimuth and the dip apart, which makes a cone only about the vertical. So the
# points are turned until the direction is the vertical. It counts exactly level pairs there too,
# hence the many digits.
block <- as.data.frame(matrix(round(runif(480, 0, 50), 6), ncol = 4))
names(block) <- c("x", "y", "height", "z")
cone <- function(azimuth, dip) {
  a <- azimuth * pi / 180; d <- dip * pi / 180
  axis <- c(sin(a) * cos(d), cos(a) * cos(d), -sin(d))
  turned <- as.matrix(block[1:3]) %*% qr.Q(qr(axis), complete = TRUE)[, c(2, 3, 1)]
  points <- SpatialPointsDataFrame(turned, block["z"])
  v <- variogram(z ~ 1, points, boundaries = 0:4 * 10, beta = 90, tol.hor = 90, tol.ver = 25)
  c(list(azimuth = azimuth, dip = dip), columns(v))
}
found <- list(
  network = data.frame(stations, day = rep(format(days), each = 12), z = z, row.names = NULL),
  lagged = c(columns(lagged), list(time_lag = as.numeric(lagged$timelag))),
  block = block,
  cones = list(cone(0, 90), cone(90, 0), cone(40, 30), cone(40, -30), cone(250, 60))
)
jsonlite::write_json(found, "tests/reference/space_time.json", digits = 12, auto_unbox = TRUE,
                     dataframe = "columns", na = "null")
