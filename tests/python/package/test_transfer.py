"""The pipeline to a GPU: on a stand-in whose copies happen late, and on any real GPU."""

import anyweights
import pytest
import torch
from anyweights import _transfer
from support import DTYPES, assert_same, flip_a_bit_of, python, random_bits, raw, saved

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


class LateLink:
    """Copies only when it is waited for, so a buffer that is reused too early gives wrong bytes."""

    def __init__(self, device=None):
        self.queue = []
        self.done = 0
        self.staged_bytes = 0
        self.most_pending = 0

    def staging(self, size):
        self.staged_bytes += size
        return torch.empty(size, dtype=torch.uint8)

    def allocate(self, size):
        return torch.zeros(size, dtype=torch.uint8)

    def send(self, staged, target):
        self.queue.append((staged, target))
        self.most_pending = max(
            self.most_pending, sum(len(part) for part, _ in self.queue[self.done :])
        )

    def mark(self):
        link, end = self, len(self.queue)

        class Event:
            def synchronize(self):
                for staged, target in link.queue[link.done : end]:
                    target.copy_(staged)
                link.done = max(link.done, end)

        return Event()


@pytest.fixture
def state():
    state = {str(dtype): random_bits(dtype, 30, 41) for dtype in DTYPES}
    state |= {
        "turned": torch.randn(90, 70).t(),
        "empty": torch.ones(0, 2),
        "scalar": torch.tensor(1.5),
    }
    return state | {"tied": state["turned"]}


def test_reads_ahead_of_the_copies_in_a_few_reused_buffers(tmp_path, state):
    link = LateLink()
    tensors = anyweights.open(saved(tmp_path, state))._model.tensors()
    found = _transfer.stream(tensors, link, verify=True, threads=0, slot_bytes=1001)
    assert [part.numpy().tobytes() for part in found] == [raw(tensor) for tensor in state.values()]
    assert link.staged_bytes == link.most_pending == _transfer.SLOTS * 1001


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_gpu)])
def test_load_to_cuda(tmp_path, state, monkeypatch, real):
    if not real:
        monkeypatch.setattr(_transfer, "CudaLink", LateLink)
    state["large"] = torch.randn(30_000_000)
    path = saved(tmp_path, state)
    found = anyweights.load(path, device="cuda")
    assert all(tensor.is_cuda == real for tensor in found.values())
    assert found["tied"].data_ptr() == found["turned"].data_ptr()
    assert_same({name: tensor.cpu() for name, tensor in found.items()}, state)

    anyweights.convert(path, tmp_path / "m.safetensors")
    for backend in ("mmap", "pread"):
        file = anyweights.safetensors.safe_open(
            tmp_path / "m.safetensors", "pt", 0 if real else "cuda", backend=backend
        )
        assert torch.equal(file.get_slice("turned")[:, 3:9].cpu(), state["turned"][:, 3:9])

    flip_a_bit_of(path, state["large"])
    with pytest.raises(anyweights.CorruptError, match="'large'"):
        anyweights.load(path, device="cuda")


@needs_gpu
def test_the_host_never_holds_the_model(tmp_path):
    script = """
        import resource, sys, anyweights, torch
        torch.ones(1, pin_memory=True).cuda()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        anyweights.load(sys.argv[1], device="cuda")
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    grown_kib = int(python(script, saved(tmp_path, {"w": torch.ones(1).expand(2**29)})))
    assert grown_kib < 512 * 1024


def test_other_devices_get_one_tensor_at_a_time(tmp_path, state):
    assert all(
        tensor.is_meta for tensor in anyweights.load(saved(tmp_path, state), device="meta").values()
    )
