#ifndef ROTE_KERNELS_CUDA_LINEAR_CUBLAS_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_CUBLAS_CUH_

#include <compare>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "kernels/cuda/runtime/stream.cuh"
#include "kernels/cuda/runtime/warmer.cuh"
#include "kernels/tensor.h"

namespace rote::cuda {

// output[rows, outputs] = input[rows, inputs] · weight[outputs, inputs]ᵀ, all dense and row-major, summed in float32.
struct Product {
  int rows = 0;
  int outputs = 0;
  int inputs = 0;
  int batches = 1;
  DType operand_type = DType::kF32;
  DType output_type = DType::kF32;
  bool weight_is_transposed = false;  // It is stored as [inputs, outputs].
  bool accumulates = false;
  int algorithm_rows = 0;  // If not 0, it takes the algorithm that cuBLAS chooses for so many rows.

  auto operator<=>(const Product&) const = default;
};

// Why the library cannot be loaded; empty if it can.
std::string CublasProblem();

// As "13.0.2".
std::string CublasVersion();

// Whether it is known to walk this weight's columns in order on tensor cores, whatever the number of rows.
bool CublasSumsInOrder(const Card& card, Matrix weight);

// Of each row of FP8 operands.
struct RowScales {
  const float* input = nullptr;
  const float* weight = nullptr;
};

// cuBLASLt, loaded at run time so that the executable starts without it, and never allowed split-K.
class Cublas {
 public:
  // The library comes up on another thread, and the first product waits for it.
  explicit Cublas(Stream& stream);
  ~Cublas();

  // Has the library load the kernels for steps of many sizes by such a weight.
  void Expect(Matrix weight, Warmer& warmer);

  // A row's result does not depend on the others. Rows up to the next multiple of kRowTile may be read and written.
  void MultiplyRows(const void* input, Matrix weight, Matrix output, bool accumulate, RowScales scales);

  void Multiply(const Product& product, const void* input, const void* weight, void* output, RowScales scales = {});

 private:
  struct Library;
  struct Plan;

  static void Rehearse(const Library& lt, const Product& product);
  Plan& PlanFor(const Product& product, RowScales scales);

  Stream* stream_;
  std::shared_future<std::unique_ptr<Library>> library_;
  std::set<Product> expected_;
  std::map<Product, std::unique_ptr<Plan>> plans_;
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_CUBLAS_CUH_
