// Opens a Hugging Face folder, scales one tensor, and writes a Q4_K_M that llama.cpp runs.

#include <anyweights/anyweights.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 5)
    throw std::invalid_argument("usage: scale_and_quantize FOLDER NAME FACTOR OUT.gguf");
  anyweights::Checkpoint model = anyweights::open(argv[1]);  // With its config and tokenizer.
  anyweights::Tensor& tensor = model.at(argv[2]);
  tensor = map_values(tensor, [factor = std::stof(argv[3])](std::span<float> values) {
    for (float& value : values) value *= factor;  // This runs during the write, on all cores.
  });
  const anyweights::ConvertReport report = write(model, argv[4], {.gguf = {.quantize = "Q4_K_M"}});
  for (const std::string& note : report.notes) std::cerr << "note: " << note << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
