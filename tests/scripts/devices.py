"""Logical CPUs in place of a pod's several GPUs."""

import os

import tensorflow as tf
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended


def pretend_devices():
    count = int(os.environ.get("KEEPSTEP_PARAM_DEVICES", "1"))
    if count > 1:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
        # By itself, the strategy for several workers takes all of a worker's GPUs, or one CPU.
        CollectiveAllReduceExtended._initialize_local_devices = lambda _, __, worker: (
            tuple(f"{worker}/device:CPU:{number}" for number in range(count)),
            "CPU",
        )
