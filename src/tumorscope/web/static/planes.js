// The voxel grid that the server sends: axes 0, 1 and 2 run to the right, the front and the top.

/** Per plane: its horizontal, vertical and normal axes, and the direction of its slice numbers. */
export const PLANES = {
  axial: { horizontal: 0, vertical: 1, normal: 2, direction: 1 },
  coronal: { horizontal: 0, vertical: 2, normal: 1, direction: -1 },
  sagittal: { horizontal: 1, vertical: 2, normal: 0, direction: -1 },
};

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

/** Convert between a voxel index along the plane's normal and the slice number of findings. */
export function convertSliceIndex(view, plane, index) {
  const { normal, direction } = PLANES[plane];
  return direction > 0 ? index : view.shape[normal] - 1 - index;
}

// A point is given in the scan's unit, from the center of the grid.
export const convertVoxelToPoint = (view, voxel) => voxel.map((index, axis) => (index - (view.shape[axis] - 1) / 2) * view.spacing[axis]);
export const convertPointToIndices = (view, point) => point.map((value, axis) => value / view.spacing[axis] + (view.shape[axis] - 1) / 2);
export const convertPointToVoxel = (view, point) =>
  convertPointToIndices(view, point).map((index, axis) => clamp(Math.round(index), 0, view.shape[axis] - 1));

/** Return the distance between two points in the patient, allowing for shear and uneven slices. */
export function measureDistance(view, start, end) {
  const [first, second] = [start, end].map((point) => {
    const indices = convertPointToIndices(view, point);
    const { horizontal, vertical, normal } = PLANES[view.plane];
    const origins = view.slice_origins;
    const lower = clamp(Math.floor(indices[normal]), 0, Math.max(origins.length - 2, 0));
    const upper = Math.min(lower + 1, origins.length - 1);
    return origins[lower].map(
      (origin, axis) =>
        origin +
        (indices[normal] - lower) * (origins[upper][axis] - origin) +
        indices[horizontal] * view.voxel_steps[horizontal][axis] +
        indices[vertical] * view.voxel_steps[vertical][axis],
    );
  });
  return Math.hypot(...first.map((value, axis) => value - second[axis]));
}

/** Return, for each axis, which of its indices have a non-zero voxel of `mask`. */
export function findOccupiedSlices(mask, shape) {
  const occupied = shape.map((length) => new Uint8Array(length));
  const [width, height] = shape;
  for (let index = 0; index < mask.length; index++) {
    if (!mask[index]) continue;
    occupied[0][index % width] = 1;
    occupied[1][Math.floor(index / width) % height] = 1;
    occupied[2][Math.floor(index / (width * height))] = 1;
  }
  return occupied;
}
