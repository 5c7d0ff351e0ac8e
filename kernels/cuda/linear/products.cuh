#ifndef ROTE_KERNELS_CUDA_LINEAR_PRODUCTS_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PRODUCTS_CUH_

#include "kernels/cuda/linear/cublas.cuh"
#include "kernels/cuda/linear/pipelined.cuh"

namespace rote::cuda {

// What a product reads: rows of the activation type, or the residual under a norm.
struct ProductInput {
  Matrix matrix;  // With a residual, it has no data.
  int generated_rows = 0;
  Residual* residual = nullptr;  // Its pending addend is taken in.
  NormWeights norm = {};
};

// Sends each product to our pipelined kernel or to cuBLAS, which serves many rows of row-major weights faster.
class Products {
 public:
  Products(Stream& stream, Cublas& cublas) : stream_(&stream), cublas_(&cublas) {}

  void Reserve(BufferPool& pool, const WorkLimits& limits);

  // Whether our kernel takes all the rows, so that the product can have any epilogue.
  [[nodiscard]] bool CanFuse(const ProductInput& input, const CudaWeight& weight) const;
  void Fuse(const ProductInput& input, const CudaWeight& weight, const Epilogue& epilogue);

  // If it cannot be fused: whether Multiply can add to its output.
  [[nodiscard]] bool CanAccumulate(const CudaWeight& weight) const;
  void Multiply(const ProductInput& input, const CudaWeight& weight, Matrix output, bool accumulate = false);

  // In a workspace that only the next product may read.
  Matrix Normalise(Residual& residual, const int32_t* picked_rows, int rows, NormWeights norm, DType dtype);

 private:
  // The first rows, which our kernel takes.
  [[nodiscard]] int OwnRows(const ProductInput& input, const CudaWeight& weight) const;
  FormedRows Form(const ProductInput& input, const CudaWeight& weight);

  Stream* stream_;
  Cublas* cublas_;
  Buffer normalised_;
  Buffer reformed_;
  Buffer row_scales_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PRODUCTS_CUH_
