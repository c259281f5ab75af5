import numpy as np
import pytest

from tinygrad_edu import models
from tinygrad_edu.graph import walk

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("labels", [[0, 0, 0, 1], [0, 1, 1, 1]])
def test_one_step_unit_learns_and_and_or(labels):
    unit = models.StepPerceptron()
    assert unit.learn(CORNERS, labels)[-1] == 0
    assert unit.predict(CORNERS).tolist() == labels


def test_xor_needs_two_layers_of_step_units():
    assert min(models.StepPerceptron().learn(CORNERS, [0, 1, 1, 0])) > 0
    assert models.xor_network().predict(CORNERS).tolist() == [0, 1, 1, 0]


def test_tensors_have_the_texts_names_in_order():
    model = models.LLayerNet([2, 3, 1])
    assert list(model.state_dict()) == ["W1", "b1", "W2", "b2"]
    assert [node.name for node in walk(model(CORNERS).node) if node.op] == ["Z1", "A1", "Z2", "A2"]


def test_several_outputs_predict_the_largest():
    model = models.BPNet([3, 3])
    model.W1.data = np.eye(3)
    assert model.predict([[0, 0, 1], [1, 0, 0]]).tolist() == [2, 0]


def test_nan_is_not_given_a_label():
    with pytest.raises(ValueError, match="NaN"):
        models.Perceptron(1).predict([np.nan])
