#ifndef ROTE_KERNELS_CUDA_LINEAR_PRODUCTS_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_PRODUCTS_CUH_

#include "kernels/cuda/linear/cublas.cuh"
#include "kernels/cuda/linear/matmuls.cuh"

namespace rote::cuda {

// What a weight multiplies: activations, or the residual once it is normalised.
struct ProductInput {
  ProductInput(Matrix activations, int generated) : matrix(activations), generated_rows(generated) {}
  ProductInput(Residual& of, NormWeights weights)
      : matrix(of.stream), generated_rows(of.generated_rows), residual(&of), norm(weights) {}

  Matrix matrix;
  int generated_rows;
  Residual* residual = nullptr;
  NormWeights norm = {};
  ExpertRuns experts = {};
  Company company = Company::kAlone;

  [[nodiscard]] ProductInput As(Company role) const {
    ProductInput copy = *this;
    copy.company = role;
    return copy;
  }
};

// Chooses the kernel for each product, and brings the input into the form that it wants.
class Products {
 public:
  Products(Stream& stream, Cublas& cublas) : stream_(&stream), cublas_(&cublas) {}

  void Reserve(BufferPool& pool, const WorkLimits& limits);
  void ExpectWidth(int hidden);

  // Whether a kernel of ours takes all these rows, so that any epilogue can follow. Fuse needs that.
  [[nodiscard]] bool CanFuse(const ProductInput& input, const CudaWeight& weight) const;
  void Fuse(const ProductInput& input, const CudaWeight& weight, const LinearTargets& targets);

  // Whether a run of these experts may have more than kMostPipelinedPlaces.
  [[nodiscard]] bool TakesLongRuns(const CudaWeight& experts) const;

  // Whether Multiply can add to its output.
  [[nodiscard]] bool CanAccumulate(const CudaWeight& weight) const;
  void Multiply(const ProductInput& input, const CudaWeight& weight, Matrix output, bool accumulate = false);

  // Into a workspace, in the activation type.
  Matrix Multiply(const ProductInput& input, const CudaWeight& weight, int outputs);

  // A product with GatedActivation, fused if it can be.
  void Gate(const ProductInput& input, const CudaWeight& weight, const GatedTargets& targets);

  // The normalised residual, for more than one product.
  ProductInput ForSeveralWeights(Residual& residual, NormWeights norm, DType dtype);

  // AddRmsNorm into a workspace.
  Matrix Normalise(Residual& residual, const int32_t* picked_rows, int rows, NormWeights norm, DType dtype);

 private:
  // How many of the first rows a kernel of ours takes. cuBLAS takes the rest, or PlainExpertMatmul those of experts.
  [[nodiscard]] int OwnRows(const ProductInput& input, const CudaWeight& weight) const;
  [[nodiscard]] bool SuitsInOrder(int tokens, const CudaWeight& weight) const;
  [[nodiscard]] bool SuitsRawToken(const ProductInput& input, const CudaWeight& weight) const;
  Tokens Form(const ProductInput& input, const CudaWeight& weight);
  void Launch(const Tokens& tokens, const CudaWeight& weight, const LinearTargets& targets);

  Stream* stream_;
  Cublas* cublas_;
  bool is_narrow_ = false;
  Buffer normalised_;
  Buffer product_;
  Buffer reformed_;
  Buffer token_scales_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_PRODUCTS_CUH_
