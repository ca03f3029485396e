// Runs an untouched ONNX file in plain onnxruntime, with opregistry's library supplying its custom
// nodes. Nothing here needs Python, or any of opregistry's headers.
//
//   run_model LIBRARY MODEL.onnx INPUT.bin ...
//
// Each input file holds the raw elements of one input, whose shape the model must fix.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace {

Ort::Value read_input(const Ort::Session& session, size_t index, const std::string& file) {
  const Ort::TypeInfo type = session.GetInputTypeInfo(index);
  const auto info = type.GetTensorTypeAndShapeInfo();
  const std::vector<int64_t> shape = info.GetShape();
  if (info.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    throw std::runtime_error("this example reads float32 inputs only");
  }
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value tensor = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  std::ifstream stream(file, std::ios::binary);
  stream.read(tensor.GetTensorMutableData<char>(), info.GetElementCount() * sizeof(float));
  if (!stream || stream.peek() != EOF) throw std::runtime_error(file + " does not fit the input");
  return tensor;
}

void print(const std::string& name, const Ort::Value& tensor) {
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  std::cout << name << " [";
  for (int64_t size : info.GetShape()) std::cout << ' ' << size;
  std::cout << " ]";
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
    const size_t shown = std::min<size_t>(info.GetElementCount(), 16);
    for (size_t i = 0; i < shown; ++i) std::cout << ' ' << tensor.GetTensorData<float>()[i];
  }
  std::cout << '\n';
}

void run(const char* library, const char* model, const std::vector<std::string>& files) {
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR, "run_model");
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);  // the one line that opregistry adds
  Ort::Session session(environment, model, options);

  if (files.size() != session.GetInputCount())
    throw std::runtime_error("give a file for each input");
  Ort::AllocatorWithDefaultOptions allocator;
  Ort::IoBinding binding(session);
  for (size_t i = 0; i < files.size(); ++i) {
    binding.BindInput(session.GetInputNameAllocated(i, allocator).get(),
                      read_input(session, i, files[i]));
  }
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    binding.BindOutput(session.GetOutputNameAllocated(i, allocator).get(), allocator.GetInfo());
  }
  session.Run(Ort::RunOptions(), binding);

  const std::vector<std::string> names = binding.GetOutputNames();
  const std::vector<Ort::Value> outputs = binding.GetOutputValues();
  for (size_t i = 0; i < names.size(); ++i) print(names[i], outputs[i]);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw std::runtime_error("usage: run_model LIBRARY MODEL.onnx INPUT.bin ...");
    run(argv[1], argv[2], {argv + 3, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
