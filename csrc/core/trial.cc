#include "core/trial.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "core/device.h"
#include "core/open_call.h"
#include "core/open_operator.h"

namespace opregistry {
namespace {

// A kernel may loop for ever on numbers that it was never meant to see.
constexpr unsigned kMostSeconds = 60;

void fill_with_ones(void* data, DType dtype, int64_t count) {
  if (std::count(float_dtypes().begin(), float_dtypes().end(), dtype)) {
    return visit_float(dtype, [&](auto zero) {
      std::fill_n(static_cast<decltype(zero)*>(data), count, decltype(zero)(1));
    });
  }
  // Little-endian integers, which start as zeros.
  for (int64_t i = 0; i < count; ++i) static_cast<char*>(data)[i * size_of(dtype)] = 1;
}

FixedTypes run_once(const Operator& op, const Kernel& kernel, Device device,
                    const FixedTypes& inputs, const Attributes& attributes, bool ones) {
  OwningHost host(device);
  Call outer{host, device};
  outer.attributes = attributes;
  OpenCall trial(outer, nullptr, nullptr, 0);
  for (const FixedType& type : inputs) {
    Tensor& input = trial.call.inputs.emplace_back();
    if (type.dtype == DType::Undefined) continue;
    input = temporary_on(Device::CPU);
    input.resize(type.shape);
    void* data = input.allocate(type.dtype);
    if (ones) fill_with_ones(data, type.dtype, input.count());
    if (device == Device::CUDA) input = copy_on(device, input);
  }
  trial.run(op, kernel);
  if (device == Device::CUDA) wait_for_stream(trial.call);
  require_some_output(trial.call);
  FixedTypes outputs;
  for (const Tensor& output : trial.call.outputs)
    outputs.push_back({output.has_data() ? output.dtype() : DType::Undefined, output.shape()});
  return outputs;
}

[[noreturn]] void answer_and_exit(int pipe, const std::function<FixedTypes()>& action) {
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  for (int each : {SIGSEGV, SIGFPE, SIGBUS, SIGILL, SIGABRT, SIGALRM}) std::signal(each, SIG_DFL);
  alarm(kMostSeconds);
  const int nowhere = open("/dev/null", O_WRONLY);
  dup2(nowhere, STDOUT_FILENO), dup2(nowhere, STDERR_FILENO);
  std::string answer;
  try {
    answer = "+";
    for (int64_t number : encode_types(action())) answer += text(number, " ");
  } catch (const std::exception& error) {
    answer = text("-", error.what());
  }
  _exit(write(pipe, answer.data(), answer.size()) < 0);
}

// There the kernel may crash, print or change its static variables, and do no harm.
FixedTypes in_child_process(const std::function<FixedTypes()>& action) {
  int ends[2];
  OPREGISTRY_CHECK(pipe(ends) == 0, "no pipe could be opened");
  const pid_t child = fork();
  if (child == 0) answer_and_exit(ends[1], action);
  close(ends[1]);
  std::string answer;
  char buffer[4096];
  for (ssize_t count; (count = read(ends[0], buffer, sizeof buffer)) != 0;) {
    if (count > 0) answer.append(buffer, count);
    else if (errno != EINTR) break;
  }
  close(ends[0]);
  OPREGISTRY_CHECK(child > 0, "no process could be started");
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  OPREGISTRY_CHECK(!answer.empty(), "the kernel crashed, or did not end");
  OPREGISTRY_CHECK(answer[0] == '+', answer.substr(1));
  std::istringstream words(answer.substr(1));
  Ints numbers;
  for (int64_t number; words >> number;) numbers.push_back(number);
  return decode_types(numbers);
}

}  // namespace

FixedTypes trial_types(const Operator& op, const Kernel& kernel, Device device,
                       const FixedTypes& inputs, const Attributes& attributes) {
  const auto attempt = [&](bool ones) {
    const auto action = [&] { return run_once(op, kernel, device, inputs, attributes, ones); };
    // CUDA does not work in a forked process.
    return device == Device::CPU ? in_child_process(action) : action();
  };
  try {
    return attempt(false);
  } catch (const Error&) {
    return attempt(true);
  }
}

}  // namespace opregistry
