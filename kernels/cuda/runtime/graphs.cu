#include "kernels/cuda/runtime/graphs.cuh"

namespace rote::cuda {
namespace {

Owned<cudaGraphExec_t> Record(Stream& stream, const std::function<void()>& ops) {
  // Relaxed, because cuBLAS may load kernels while it is being recorded.
  Check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeRelaxed), "recording a graph");
  stream.Fence();
  cudaGraph_t graph = nullptr;
  try {
    ops();
  } catch (...) {
    if (cudaStreamEndCapture(stream.handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  Check(cudaStreamEndCapture(stream.handle(), &graph), "recording a graph");
  const Owned<cudaGraph_t> recording(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  Check(cudaGraphInstantiate(&executable, graph), "preparing a graph");
  return {executable, cudaGraphExecDestroy};
}

}  // namespace

void Graphs::Replay(Stream& stream, int64_t key, const std::function<void()>& ops) {
  auto graph = graphs_.find(key);
  if (graph == graphs_.end()) graph = graphs_.emplace(key, Record(stream, ops)).first;
  Check(cudaGraphLaunch(graph->second.get(), stream.handle()), "replaying a graph");
  stream.Fence();
}

}  // namespace rote::cuda
