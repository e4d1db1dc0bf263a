"""Never imports keepstep. Trains three epochs, and in its first attempt hangs in the middle of the third."""

import json
import os
import time

os.environ["GCE_METADATA_IP"] = "127.0.0.1:1"  # tf_keras' BackupAndRestore looks for a cloud

import numpy as np
import tensorflow as tf

SAVER, FOLDER = os.environ["KEEPSTEP_PARAM_SAVER"], os.environ["KEEPSTEP_CHECKPOINT_DIR"]
if SAVER.startswith("tf_keras"):
    import tf_keras as keras
else:
    import keras

X, Y = np.linspace(0, 1, 8, dtype="float32").reshape(8, 1), np.ones((8, 1), "float32")
ran = []


def begin(epoch, _=None):
    if epoch == 2 and os.environ["KEEPSTEP_ATTEMPT"] == "1":
        print("hanging", flush=True)
        time.sleep(600)
    ran.append(epoch)


def with_manager():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
    checkpoint = tf.train.Checkpoint(total=total)
    # As TensorFlow's tutorial has it: all workers save, and all but the first throw theirs away.
    rank = int(os.environ["KEEPSTEP_RANK"])
    manager = tf.train.CheckpointManager(checkpoint, f"{FOLDER}/workertemp_{rank}" if rank else FOLDER, 2)
    checkpoint.restore(tf.train.latest_checkpoint(FOLDER))
    for epoch in range(int(checkpoint.save_counter), 3):
        begin(epoch)
        strategy.run(tf.function(lambda: total.assign_add(1.0)))
        manager.save()
    return float(total.numpy()) / strategy.num_replicas_in_sync


def with_callback():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    saved = sorted(os.listdir(FOLDER))
    if SAVER.endswith("BackupAndRestore"):
        saver, first = keras.callbacks.BackupAndRestore(f"{FOLDER}/backup"), 0
    else:
        saver, first = keras.callbacks.ModelCheckpoint(FOLDER + "/epoch-{epoch}.keras"), len(saved)
        model = keras.models.load_model(f"{FOLDER}/{saved[-1]}") if saved else model
    callbacks = [saver, keras.callbacks.LambdaCallback(on_epoch_begin=begin)]
    model.fit(X, Y, batch_size=8, epochs=3, initial_epoch=first, callbacks=callbacks, verbose=0)
    return int(model.optimizer.iterations.numpy())


steps = with_manager() if SAVER == "CheckpointManager" else with_callback()
print("RESULT", json.dumps({"ran": ran, "steps": steps}))
