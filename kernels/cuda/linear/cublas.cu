#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cuda/linear/cublas.cuh"
#include "kernels/error.h"

namespace rote::cuda {
namespace {

std::string LibraryName() { return "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR); }

void* OpenLibrary() {
  const char* home = std::getenv("CUDA_HOME");
  for (const std::string& folder :
       {std::string(), std::string(home != nullptr ? home : "/usr/local/cuda") + "/lib64/"}) {
    if (void* library = dlopen((folder + LibraryName()).c_str(), RTLD_LAZY)) return library;
  }
  return nullptr;
}

void CheckCublas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    throw OutOfMemoryError(std::string("cuBLAS ran out of memory while ") + doing);
  throw SystemError(std::string("cuBLAS failed while ") + doing + ", with status " + std::to_string(status));
}

cudaDataType CudaType(DType dtype) {
  if (dtype == DType::kF32) return CUDA_R_32F;
  if (dtype == DType::kFp8) return CUDA_R_8F_E4M3;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

std::string CublasProblem() {
  return OpenLibrary() != nullptr ? "" : LibraryName() + " is not installed, or not on the loader's path";
}

std::string CublasVersion() {
  static const size_t version =
      reinterpret_cast<decltype(&cublasLtGetVersion)>(dlsym(OpenLibrary(), "cublasLtGetVersion"))();
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

bool CublasSumsInOrder(const Card& card, Matrix weight) {
  if (!card.is_hopper || weight.dtype == DType::kF32 || weight.rows % 16 != 0) return false;
  return weight.dtype == DType::kFp8 ? CUBLAS_VERSION >= 120900 && weight.cols % 128 == 0 : weight.cols % 64 == 0;
}

struct Cublas::Library {
  void* Find(const char* name) const {
    void* symbol = file != nullptr ? dlsym(file, name) : nullptr;
    if (symbol == nullptr) throw SystemError("cannot load " + std::string(name) + " from " + LibraryName());
    return symbol;
  }

  void* file = OpenLibrary();
#define ROTE_CUBLAS_FUNCTION(name) \
  decltype(&cublasLt##name) name = reinterpret_cast<decltype(&cublasLt##name)>(Find("cublasLt" #name))
  ROTE_CUBLAS_FUNCTION(Create);
  ROTE_CUBLAS_FUNCTION(Destroy);
  ROTE_CUBLAS_FUNCTION(Matmul);
  ROTE_CUBLAS_FUNCTION(MatmulAlgoConfigGetAttribute);
  ROTE_CUBLAS_FUNCTION(MatmulAlgoGetHeuristic);
  ROTE_CUBLAS_FUNCTION(MatmulDescInit_internal);
  ROTE_CUBLAS_FUNCTION(MatmulDescSetAttribute);
  ROTE_CUBLAS_FUNCTION(MatmulPreferenceInit_internal);
  ROTE_CUBLAS_FUNCTION(MatmulPreferenceSetAttribute);
  ROTE_CUBLAS_FUNCTION(MatrixLayoutInit_internal);
  ROTE_CUBLAS_FUNCTION(MatrixLayoutSetAttribute);
#undef ROTE_CUBLAS_FUNCTION
  Owned<cublasLtHandle_t, cublasStatus_t> handle{nullptr, Destroy};
  Owned<void*> scratch{nullptr, cudaFree};
};

// cuBLAS is column-major, so it computes the transposed output: weight · inputᵀ.
struct Cublas::Plan {
  Plan(const Library& lt, const Product& product) {
    const auto describe = [&](cublasLtMatrixLayoutOpaque_t& layout, DType dtype, int rows, int cols) {
      const int64_t batch_stride = int64_t{rows} * cols;
      CheckCublas(lt.MatrixLayoutInit_internal(&layout, sizeof(layout), CudaType(dtype), cols, rows, cols), "planning");
      if (product.batches == 1) return;
      Set(lt.MatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, product.batches);
      Set(lt.MatrixLayoutSetAttribute, &layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride);
    };
    CheckCublas(lt.MatmulDescInit_internal(&operation, sizeof(operation), CUBLAS_COMPUTE_32F, CUDA_R_32F), "planning");
    if (product.weight_is_transposed) {
      describe(weight, product.operand_type, product.inputs, product.outputs);
    } else {
      describe(weight, product.operand_type, product.outputs, product.inputs);
      Set(lt.MatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    }
    describe(input, product.operand_type, product.rows, product.inputs);
    describe(output, product.output_type, product.rows, product.outputs);
#if CUBLAS_VERSION >= 120900
    if (product.operand_type != DType::kFp8) return;
    for (const auto operand : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
      Set(lt.MatmulDescSetAttribute, &operation, operand, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
    }
    // The sums stay in the tensor cores' accumulators, as in our own kernel.
    Set(lt.MatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
#endif
  }

  void SetScales(const Library& lt, RowScales scales) {
    if (scales.input == nullptr) return;
    Set(lt.MatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales.weight);
    Set(lt.MatmulDescSetAttribute, &operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales.input);
  }

  template <typename Setter, typename Handle, typename Attribute, typename Value>
  static void Set(Setter setter, Handle handle, Attribute attribute, Value value) {
    CheckCublas(setter(handle, attribute, &value, sizeof(value)), "planning");
  }

  void ChooseAlgorithm(const Library& lt) {
    // The default preference allows no workspace.
    cublasLtMatmulPreferenceOpaque_t preference{};
    CheckCublas(lt.MatmulPreferenceInit_internal(&preference, sizeof(preference)), "planning");
    Set(lt.MatmulPreferenceSetAttribute, &preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
    std::array<cublasLtMatmulHeuristicResult_t, 4> choices{};
    int found = 0;
    CheckCublas(lt.MatmulAlgoGetHeuristic(lt.handle.get(), &operation, &weight, &input, &output, &output, &preference,
                                          choices.size(), choices.data(), &found),
                "choosing an algorithm");
    for (int i = 0; i < found; ++i) {
      int32_t splits = 0;
      size_t written = 0;
      CheckCublas(lt.MatmulAlgoConfigGetAttribute(&choices[i].algo, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits,
                                                  sizeof(splits), &written),
                  "choosing an algorithm");
      algorithm = choices[i].algo;
      if (splits == 0 || splits == 1) return;
    }
    throw SystemError("cuBLAS offers no algorithm that sums in one piece for one of this model's shapes");
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weight{}, input{}, output{};
  cublasLtMatmulAlgo_t algorithm{};
};

Cublas::Cublas(Stream& stream)
    : stream_(&stream), library_(std::async(std::launch::async, [device = stream.device()] {
        Check(cudaSetDevice(device), "opening the device");
        auto library = std::make_unique<Library>();
        cublasLtHandle_t handle = nullptr;
        CheckCublas(library->Create(&handle), "starting");
        library->handle.reset(handle);
        void* scratch = nullptr;
        Check(cudaMalloc(&scratch, 1 << 20), "allocating memory");
        library->scratch.reset(scratch);
        return library;
      })) {}

Cublas::~Cublas() = default;

// Runs the algorithm that the product would get, on a small one whose operands are whatever the memory holds.
void Cublas::Rehearse(const Library& lt, const Product& product) {
  constexpr int kSide = 256;
  auto* scratch = static_cast<float*>(lt.scratch.get());
  Plan chosen(lt, product);
  Plan small(lt, {kSide, kSide, kSide, 1, product.operand_type, product.output_type});
  for (Plan* plan : {&chosen, &small}) {
    if (product.operand_type == DType::kFp8) plan->SetScales(lt, {scratch, scratch});
  }
  chosen.ChooseAlgorithm(lt);
  const float one = 1;
  float* output = scratch + kSide * kSide;
  const float kept = product.accumulates ? 1 : 0;
  lt.Matmul(lt.handle.get(), &small.operation, &one, scratch, &small.weight, scratch, &small.input, &kept, output,
            &small.output, output, &small.output, &chosen.algorithm, nullptr, 0, cudaStreamPerThread);
}

void Cublas::Expect(Matrix weight, Warmer& warmer) {
  Product product{.outputs = weight.rows, .inputs = weight.cols, .operand_type = weight.dtype};
  if (!expected_.insert(product).second) return;
  // A guess at its use: added to the stream, rounded for the next op or, if it is very wide, as logits.
  product.accumulates = weight.rows <= weight.cols && weight.dtype != DType::kFp8;
  const bool is_wide = weight.rows > weight.cols && weight.rows <= 10 * weight.cols;
  if (is_wide) product.output_type = weight.dtype == DType::kFp8 ? DType::kBF16 : weight.dtype;
  for (const int rows : {256, 16, 32, 64, 128, 512, 1024, 2048, 8192}) {
    product.rows = rows;
    warmer.Add([library = library_, product] { Rehearse(*library.get(), product); });
  }
}

void Cublas::MultiplyRows(const void* input, Matrix weight, Matrix output, bool accumulate, RowScales scales) {
  Product product{.rows = RoundUp(output.rows, 16),
                  .outputs = weight.rows,
                  .inputs = weight.cols,
                  .operand_type = weight.dtype,
                  .output_type = output.dtype,
                  .accumulates = accumulate};
  // In order, any number of rows will do that keeps clear of the matrix-vector kernels. Otherwise one kernel serves
  // all. Float32 has no other for few rows, so its tiles are small.
  if (!CublasSumsInOrder(stream_->card(), weight)) {
    const bool is_float = weight.dtype == DType::kF32;
    product.rows = RoundUp(output.rows, is_float ? kRowTile / 2 : kRowTile);
    product.algorithm_rows = is_float ? kRowTile / 2 : 4 * kRowTile;
    // On Hopper these are a vision tower's odd widths, which only meet thousands of rows.
    if (!is_float && stream_->card().is_hopper && weight.rows % 16 == 0) product.algorithm_rows = 32 * kRowTile;
  }
  Multiply(product, input, weight.data, output.data, scales);
}

Cublas::Plan& Cublas::PlanFor(const Product& product, RowScales scales) {
  const Library& lt = *library_.get();
  if (const auto found = plans_.find(product); found != plans_.end()) {
    found->second->SetScales(lt, scales);
    return *found->second;
  }
  auto plan = std::make_unique<Plan>(lt, product);
  plan->SetScales(lt, scales);
  if (product.algorithm_rows == 0) {
    plan->ChooseAlgorithm(lt);
  } else {
    Product typical = product;
    typical.rows = std::exchange(typical.algorithm_rows, 0);
    plan->algorithm = PlanFor(typical, scales).algorithm;
  }
  return *plans_.emplace(product, std::move(plan)).first->second;
}

void Cublas::Multiply(const Product& product, const void* input, const void* weight, void* output, RowScales scales) {
  const Library& lt = *library_.get();
  Plan* plan = &PlanFor(product, scales);
  const float alpha = 1;
  const float beta = product.accumulates ? 1 : 0;
  CheckCublas(lt.Matmul(lt.handle.get(), &plan->operation, &alpha, weight, &plan->weight, input, &plan->input, &beta,
                        output, &plan->output, output, &plan->output, &plan->algorithm, nullptr, 0, stream_->handle()),
              "multiplying");
}

}  // namespace rote::cuda
