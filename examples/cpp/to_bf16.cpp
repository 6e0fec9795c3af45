// Lists the tensors of any model, and writes it as safetensors with its F32 tensors in BF16.

#include <anyweights/anyweights.h>

#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  using anyweights::DType;
  if (argc != 3) {
    std::cerr << "usage: to_bf16 IN OUT.safetensors\n";
    return 2;
  }
  anyweights::Checkpoint model = anyweights::open(argv[1]);
  model = map_tensors(std::move(model), [](const anyweights::Tensor& tensor) {
    std::cout << tensor.name << ' ' << info(tensor.dtype).name << '\n';
    return tensor.dtype == DType::F32 ? cast(tensor, DType::BF16) : tensor;  // Nothing is read yet.
  });
  for (const std::string& note : write(model, argv[2]).notes) std::cerr << "note: " << note << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
