import tensorflow as tf

from tests.workers import run_workers


def test_a_loop_that_was_left_is_stored_but_never_taken_for_finished(tmp_path):
    def run(how):
        return run_workers("leaves_early.py", tmp_path, 1, every_steps=3, how=how)

    assert run("exit").code == 3
    assert run("break").result == [[3, 4], 5]
    assert tf.train.load_checkpoint(str(tmp_path / "5")).get_tensor("counter/0") == 5
