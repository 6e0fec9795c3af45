"""safetensors for JAX and Flax."""

from anyweights.safetensors._arrays import Functions

_functions = Functions("jax")
save, save_file = _functions.save, _functions.save_file
load, load_file = _functions.load, _functions.load_file
