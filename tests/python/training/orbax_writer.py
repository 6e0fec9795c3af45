"""Saves trees with Orbax, from twelve devices. JAX counts those at its start, hence a script."""

import os
import pickle
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=12"

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx
from orbax.checkpoint.experimental import v1

LAYOUTS = {
    "ocdbt-2": {},
    "ocdbt-3": {"use_zarr3": True},
    "plain-2": {"use_ocdbt": False},
    "plain-3": {"use_ocdbt": False, "use_zarr3": True},
    "uncompressed-2": {"use_compression": False},
    "uncompressed-3": {"use_compression": False, "use_zarr3": True},
}


def tree():
    random = np.random.default_rng(0)
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(3, 4), ("a", "b"))

    def sharded(shape, dtype, *axes):
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        return jax.device_put(jnp.asarray(random.normal(size=shape) * 9, dtype), sharding)

    return {
        "params": {
            "grid": {"kernel": sharded((6, 8), jnp.float32, "a", "b")},
            "rows": sharded((24, 5), jnp.bfloat16, ("a", "b")),
            "columns": sharded((700, 1200), jnp.float32, None, ("a", "b")),
            "middle": sharded((2, 9, 5), jnp.int8, None, "a"),
            "a.b": sharded((7,), jnp.float8_e4m3fn),
            "zeros": jnp.zeros((3, 2), jnp.float16),
        },
        "moments": [np.arange(5), {"count": jnp.array(True)}, np.array([1 + 2j], np.complex64)],
        "step": 12,
        "rate": 0.5,
        "name": "run",
        "nothing": None,
    }


def main(folder):
    state = tree()
    (folder / "expected.pkl").write_bytes(pickle.dumps(jax.device_get(state)))
    for name, options in LAYOUTS.items():
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(folder / name, state)
    params = state["params"]
    small = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=20_000), params)
    handler = ocp.PyTreeCheckpointHandler(use_zarr3=True)
    ocp.Checkpointer(handler).save(folder / "small-chunks", params, save_args=small)
    v1.save(folder / "v1", params)
    with ocp.CheckpointManager(folder / "run") as manager:
        for step in (9, 10):
            clock = ocp.args.StandardSave({"step": step})
            manager.save(step, args=ocp.args.Composite(net=ocp.args.StandardSave(params), at=clock))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "nnx", nnx.state(nnx.Linear(2, 3, rngs=nnx.Rngs(0))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
