import numpy as np
from lesion_helpers import build_geometry

from tumorscope.transforms.overlays import SliceLayers, get_edge_markers, render_layers


def test_markers_are_drawn_at_their_edges_in_true_proportions():
    def render_markers(markers):
        return render_layers(SliceLayers(np.zeros((40, 80)), aspect=1.5, markers=markers), 320)

    both, first_only = render_markers("RL"), render_markers("R")
    assert both.shape == (240, 320, 3) and not render_markers("").any()
    assert np.array_equal(both[:, :160], first_only[:, :160]) and first_only[:, :30].any()
    assert both[:, -30:].any() and not first_only[:, 30:].any()


def test_the_left_marker_of_an_axial_view_is_the_patients_right():
    geometry = build_geometry((4, 8, 8))
    left_edge, right_edge = geometry.to_world(np.array([[0, 0, 0], [0, 0, 7]]))
    assert left_edge[0] > right_edge[0] and get_edge_markers(geometry) == "RL"
    assert get_edge_markers(None) == ""
