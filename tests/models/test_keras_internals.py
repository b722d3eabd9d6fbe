import inspect

import keras


def test_the_private_methods_that_the_models_override_are_still_called():
    assert "_maybe_symbolic_build(" in inspect.getsource(keras.Model.fit)
    assert "_all_reduce_sum_gradients(" in inspect.getsource(keras.optimizers.Optimizer._backend_update_step)
