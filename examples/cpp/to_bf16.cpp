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
  for (anyweights::Tensor& tensor : model.tensors) {
    std::cout << tensor.name << ' ' << info(tensor.dtype).name << '\n';
    if (tensor.dtype == DType::F32) tensor = cast(tensor, DType::BF16);  // Nothing is read yet.
  }
  save(model, argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
