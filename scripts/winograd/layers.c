/* The layers of a residual block, for channels-last float32 maps. CHANNELS is set when compiling.
 *
 * The 3×3 convolution is Winograd's F(4×4, 3×3), as Lavin and Gray (2016) describe it. A 4×4 tile of
 * outputs takes 36 matrix products, where the direct form takes 144.
 */

typedef float Vector __attribute__((vector_size(32), aligned(4)));
typedef int Mask __attribute__((vector_size(32), aligned(4)));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define AT(address) (*(Vector *)(address))

enum {
    LANES = 8,
    VECTORS = CHANNELS / LANES,
    POINTS = 36,
    TILES = 32,                    /* so many are transformed at a time, and stay in the cache */
    PLANE = TILES * CHANNELS + 16, /* the gap keeps the planes out of each other's cache sets */
    MATRIX = CHANNELS * CHANNELS,
};

static const Vector ZERO = {0};

/* Where a tile starts: its image's first value, and its top left pixel. */
typedef struct {
    long image;
    int top, left;
} Tile;

INLINE Tile tile_at(int number, int side) {
    int across = side / 4, within = number % (across * across);
    long image = number / (across * across);
    return (Tile){image * side * side * CHANNELS, within / across * 4, within % across * 4};
}

INLINE long pixel_at(Tile tile, int row, int column, int side) {
    return tile.image + ((tile.top + row) * side + tile.left + column) * CHANNELS;
}

/* Bᵀ d */
INLINE void transform_inputs(const Vector d[6], Vector result[6]) {
    Vector a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    result[0] = 4 * d[0] - 5 * d[2] + d[4];
    result[1] = a + b;
    result[2] = a - b;
    result[3] = c + 2 * e;
    result[4] = c - 2 * e;
    result[5] = 4 * d[1] - 5 * d[3] + d[5];
}

/* Aᵀ m */
INLINE void transform_products(const Vector m[6], Vector result[4]) {
    Vector a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
    result[0] = m[0] + a + c;
    result[1] = b + 2 * d;
    result[2] = a + 4 * c;
    result[3] = b + 8 * d + m[5];
}

/* A g */
INLINE void transform_gradients(const Vector g[4], Vector result[6]) {
    Vector a = g[0] + g[2], b = g[1] + g[3], c = g[0] + 4 * g[2], d = g[1] + 4 * g[3];
    result[0] = g[0];
    result[1] = a + b;
    result[2] = a - b;
    result[3] = c + 2 * d;
    result[4] = c - 2 * d;
    result[5] = g[3];
}

INLINE void read_inputs(const float *inputs, Tile tile, int side, float *planes) {
    static const float padding[CHANNELS];
    const float *pixels[6][6];
    UNROLLED for (int row = -1; row < 5; row++) {
        UNROLLED for (int column = -1; column < 5; column++) {
            int y = tile.top + row, x = tile.left + column;
            int is_inside = y >= 0 && y < side && x >= 0 && x < side;
            long pixel = pixel_at(tile, row, column, side);
            pixels[row + 1][column + 1] = is_inside ? inputs + pixel : padding;
        }
    }
    for (int channel = 0; channel < CHANNELS; channel += LANES) {
        Vector halfway[6][6], line[6], result[6];
        UNROLLED for (int row = 0; row < 6; row++) {
            UNROLLED for (int i = 0; i < 6; i++) line[i] = AT(pixels[row][i] + channel);
            transform_inputs(line, halfway[row]);
        }
        UNROLLED for (int column = 0; column < 6; column++) {
            UNROLLED for (int i = 0; i < 6; i++) line[i] = halfway[i][column];
            transform_inputs(line, result);
            UNROLLED for (int i = 0; i < 6; i++) AT(planes + (6 * i + column) * PLANE + channel) = result[i];
        }
    }
}

INLINE void read_gradients(const float *gradients, Tile tile, int side, float *planes) {
    for (int channel = 0; channel < CHANNELS; channel += LANES) {
        Vector halfway[4][6], line[4], result[6];
        UNROLLED for (int row = 0; row < 4; row++) {
            UNROLLED for (int i = 0; i < 4; i++) line[i] = AT(gradients + pixel_at(tile, row, i, side) + channel);
            transform_gradients(line, halfway[row]);
        }
        UNROLLED for (int column = 0; column < 6; column++) {
            UNROLLED for (int i = 0; i < 4; i++) line[i] = halfway[i][column];
            transform_gradients(line, result);
            UNROLLED for (int i = 0; i < 6; i++) AT(planes + (6 * i + column) * PLANE + channel) = result[i];
        }
    }
}

INLINE void write_outputs(const float *planes, Tile tile, int side, float *outputs) {
    for (int channel = 0; channel < CHANNELS; channel += LANES) {
        Vector halfway[6][4], line[6], result[4];
        UNROLLED for (int column = 0; column < 6; column++) {
            UNROLLED for (int i = 0; i < 6; i++) line[i] = AT(planes + (6 * i + column) * PLANE + channel);
            transform_products(line, halfway[column]);
        }
        UNROLLED for (int row = 0; row < 4; row++) {
            UNROLLED for (int i = 0; i < 6; i++) line[i] = halfway[i][row];
            transform_products(line, result);
            UNROLLED for (int i = 0; i < 4; i++) AT(outputs + pixel_at(tile, row, i, side) + channel) = result[i];
        }
    }
}

/* Sets `product` to left × right, or adds that. Left's element (i, k) is at i * down + k * across. */
INLINE void multiply(const float *left, int down, int across, const float *right, float *product,
                     int rows, int depth, int adds) {
    for (int row = 0; row < rows; row += 4) {
        for (int column = 0; column < CHANNELS; column += 2 * LANES) {
            float *corner = product + row * CHANNELS + column;
            Vector low[4], high[4];
            UNROLLED for (int i = 0; i < 4; i++) {
                low[i] = adds ? AT(corner + i * CHANNELS) : ZERO;
                high[i] = adds ? AT(corner + i * CHANNELS + LANES) : ZERO;
            }
            UNROLLED for (int k = 0; k < depth; k++) {
                const float *line = right + k * CHANNELS + column;
                Vector first = AT(line), second = AT(line + LANES);
                UNROLLED for (int i = 0; i < 4; i++) {
                    float factor = left[(row + i) * down + k * across];
                    low[i] += factor * first;
                    high[i] += factor * second;
                }
            }
            UNROLLED for (int i = 0; i < 4; i++) {
                AT(corner + i * CHANNELS) = low[i];
                AT(corner + i * CHANNELS + LANES) = high[i];
            }
        }
    }
}

/* During each point's product, asks for a share of the maps that the tiles from `first` cover. */
INLINE void prefetch(const float *maps, long first, int point) {
    enum { SHARE = TILES * 16 * CHANNELS / 32 };
    for (int i = 0; i < SHARE; i += 16) {
        __builtin_prefetch(maps + first * 16 * CHANNELS + point * SHARE + i, 0, 2);
    }
}

/* `filters` are already transformed: for each point, a matrix of inputs by outputs. */
void convolve(const float *inputs, const float *filters, float *outputs, int images, int side) {
    int tiles = images * side * side / 16;
    #pragma omp parallel for
    for (int first = 0; first < tiles; first += TILES) {
        _Alignas(64) float planes[POINTS * PLANE], other_planes[POINTS * PLANE];
        int count = tiles - first < TILES ? tiles - first : TILES;
        for (int i = 0; i < count; i++) {
            read_inputs(inputs, tile_at(first + i, side), side, planes + i * CHANNELS);
        }
        for (int point = 0; point < POINTS; point++) {
            prefetch(inputs, first + TILES, point);
            prefetch(outputs, first, point);
            multiply(planes + point * PLANE, CHANNELS, 1, filters + point * MATRIX,
                     other_planes + point * PLANE, count, CHANNELS, 0);
        }
        for (int i = 0; i < count; i++) {
            write_outputs(other_planes + i * CHANNELS, tile_at(first + i, side), side, outputs);
        }
    }
}

/* Adds the gradient of the transformed filters to `total`. */
void add_filter_gradient(const float *inputs, const float *gradients, float *total, int images, int side) {
    int tiles = images * side * side / 16;
    #pragma omp parallel for reduction(+ : total[:POINTS * MATRIX])
    for (int first = 0; first < tiles; first += TILES) {
        _Alignas(64) float planes[POINTS * PLANE], other_planes[POINTS * PLANE];
        int count = tiles - first < TILES ? tiles - first : TILES;
        for (int i = 0; i < count; i++) {
            Tile tile = tile_at(first + i, side);
            read_inputs(inputs, tile, side, planes + i * CHANNELS);
            read_gradients(gradients, tile, side, other_planes + i * CHANNELS);
        }
        for (int point = 0; point < POINTS; point++) {
            prefetch(inputs, first + TILES, point);
            prefetch(gradients, first + TILES, point);
            multiply(planes + point * PLANE, 1, CHANNELS, other_planes + point * PLANE,
                     total + point * MATRIX, CHANNELS, count, 1);
        }
    }
}

INLINE Vector where_positive(Vector test, Vector value) {
    return (Vector)((Mask)(test > ZERO) & (Mask)value);
}

/* Adds each channel's sum of a, and then of a × b, to `sums`. With a `gate`, a counts only where
 * that is positive, and is written to `gated`. `pixels` is a multiple of 64. */
void add_sums(const float *a, const float *b, const float *gate, float *gated, double *sums, int pixels) {
    #pragma omp parallel for reduction(+ : sums[:2 * CHANNELS])
    for (long first = 0; first < pixels; first += 64) {
        Vector plain[VECTORS] = {0}, products[VECTORS] = {0};
        for (long pixel = first; pixel < first + 64; pixel++) {
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                long i = pixel * CHANNELS + v * LANES;
                Vector value = AT(a + i);
                if (gate) {
                    value = where_positive(AT(gate + i), value);
                    AT(gated + i) = value;
                }
                plain[v] += value;
                products[v] += value * AT(b + i);
            }
        }
        for (int channel = 0; channel < CHANNELS; channel++) {
            sums[channel] += plain[channel / LANES][channel % LANES];
            sums[CHANNELS + channel] += products[channel / LANES][channel % LANES];
        }
    }
}

/* outputs = factors[0] × a + factors[1] × b + factors[2], with a factor for each channel. */
void combine(const float *a, const float *b, const float *factors, float *outputs, int pixels, int rectifies) {
    #pragma omp parallel for
    for (long pixel = 0; pixel < pixels; pixel++) {
        UNROLLED for (int channel = 0; channel < CHANNELS; channel += LANES) {
            long i = pixel * CHANNELS + channel;
            Vector value = AT(factors + channel) * AT(a + i) + AT(factors + 2 * CHANNELS + channel);
            if (b) value += AT(factors + CHANNELS + channel) * AT(b + i);
            AT(outputs + i) = rectifies ? (Vector)(~(Mask)(value < ZERO) & (Mask)value) : value;
        }
    }
}
