workspace(name = "rote")

load("//tools/build:repositories.bzl", "cuda_repository", "highway_repository")

cuda_repository(name = "cuda")

highway_repository(name = "highway")
