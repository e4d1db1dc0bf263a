"""Which lines `keepstep logs` leaves out."""

from keepstep_client.logs.noise import is_noise

OF_EVERY_WORKER = """\
WARNING: All log messages before absl::InitializeLog() is called are written to STDERR
I0000 00:00:1798697123.412441     180 cpu_feature_guard.cc:227] This TensorFlow binary is optimized
To enable the following instructions: AVX2 FMA, in other operations, rebuild TensorFlow with the appropriate
E0000 00:00:1798697149.951491     180 cuda_platform.cc:57] failed call to cuInit: UNKNOWN ERROR (303)
=== Source Location Trace: ===
external/xla/xla/stream_executor/cuda/cuda_status.cc:50
I0000 00:00:1798697150.046281     203 coordination_service.cc:506] Example stragglers:
/job:worker/replica:0/task:1"""
WORTH_READING = """\
keepstep: Resuming at step 6.
Epoch 1/6 - trained 288 records in 9 batches - loss: 1.0406
E0000 00:00:1798697149.951491     180 cuda_platform.cc:57] failed call to cuInit: CUDA_ERROR_NO_DEVICE
W0000 00:00:1798697206.274616     180 bfc_allocator.cc:501] Allocator ran out of memory
/job:worker/replica:0/task:1 is unavailable"""


def test_only_what_every_worker_prints_is_left_out():
    lines = [*OF_EVERY_WORKER.splitlines(), *WORTH_READING.splitlines()]
    assert [each for each in lines if not is_noise(each)] == WORTH_READING.splitlines()
