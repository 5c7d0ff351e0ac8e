"""Writes kernels/quant/iq3_grid.h, the table that is part of GGUF's IQ3_S format, from the gguf package.

python -m tools.reference.iq3_grid
"""

from pathlib import Path

import numpy as np
from gguf.quants import IQ3_S

ENTRIES_IN_A_LINE = 14
HEADER = """\
// Written by tools/reference/iq3_grid.py. The table is ggml's, from the gguf package (MIT licence, the ggml authors).

#ifndef ROTE_KERNELS_QUANT_IQ3_GRID_H_
#define ROTE_KERNELS_QUANT_IQ3_GRID_H_

#include <array>
#include <cstdint>

namespace rote {{

// IQ3_S's quads of magnitudes. Nibble i of an entry is n where magnitude i is 2n + 1.
inline constexpr std::array<uint16_t, 512> kIq3Grid = {{
{lines}
}};

}}  // namespace rote

#endif  // ROTE_KERNELS_QUANT_IQ3_GRID_H_
"""


def main() -> None:
    IQ3_S.init_grid()
    halves = np.asarray(IQ3_S.grid).reshape(512, 4).astype(int) // 2
    entries = [f"{entry:#06x}," for entry in halves @ (16 ** np.arange(4))]
    lines = ["    " + " ".join(entries[i : i + ENTRIES_IN_A_LINE]) for i in range(0, 512, ENTRIES_IN_A_LINE)]
    Path("kernels/quant/iq3_grid.h").write_text(HEADER.format(lines="\n".join(lines)))


if __name__ == "__main__":
    main()
