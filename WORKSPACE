workspace(name = "rote")

load("//tools/build:repositories.bzl", "cuda_repository", "highway_repository", "httplib_repository")

cuda_repository(name = "cuda")

highway_repository(name = "highway")

httplib_repository(name = "httplib")
