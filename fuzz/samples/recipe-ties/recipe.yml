merge_method: ties
base_model: a
dtype: float16
tokenizer: {source: base}
models:
- model: b
  parameters: {weight: &w [1, 0.5], density: *w}
parameters: {rescale: true}
