// The loops that the float and int8 kernels of 2-D Winograd convolution share. Patches are taken in
// batches that fit the cache: transform the inputs, do one GEMM for each position of the patch,
// and transform the results back. Nothing transformed is ever stored as a tensor.
#pragma once

#include "gemm.h"

namespace NNCLI_ISA {

// A patch is a square of outputs.
struct Patch {
  int64_t image, top, left;
};

// Takes a tile's patches in batches. Each goes through read(patch, index in the batch, whether it
// meets no padding). Then each panel has one multiply(panel, columns, patches in the batch), and
// write(patch, index, columns) for each patch.
template <int Side, class Read, class Multiply, class Write>
NNCLI_INLINE void for_patches(const WinogradArgs& args, Tile tile, Read read, Multiply multiply,
                              Write write) {
  const Geometry& g = args.geometry;
  const int64_t across = divide_up(g.out_width, Side), down = divide_up(g.out_height, Side);
  const auto patch_at = [&](int64_t i) {
    return Patch{i / across / down, i / across % down * Side, i % across * Side};
  };
  const int64_t parts = args.column_parts, width = args.weights.vectors * kLanes;
  const Range panels = share(panel_count(args.weights), {tile.index % parts, parts});
  const Range patches = share(g.batch * down * across, {tile.index / parts, tile.count / parts});
  const int64_t batches = divide_up(patches.size(), args.batch);
  for (int64_t batch = 0; batch < batches; ++batch) {
    const Range part = share(patches.size(), {batch, batches});
    const int64_t first = patches.begin + part.begin, count = part.size();
    for (int64_t i = 0; i < count; ++i) {
      const Patch patch = patch_at(first + i);
      const int64_t top = patch.top - g.pad_top, left = patch.left - g.pad_left;
      read(patch, i,
           top >= 0 && left >= 0 && top + Side + 2 <= g.height && left + Side + 2 <= g.width);
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range columns{panel * width, lesser((panel + 1) * width, args.weights.columns)};
      multiply(panel, columns, count);
      for (int64_t i = 0; i < count; ++i) write(patch_at(first + i), i, columns);
    }
  }
}

}  // namespace NNCLI_ISA
