// One SIMD register, for each instruction set that the kernels are built for.

#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#ifdef __AVX512F__
enum { LANES = 16, TILE_VECTORS = 4 };
#else
enum { LANES = 8, TILE_VECTORS = 2 };
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

// `load` and `store` touch only the first `count` lanes, which may be none or more than all.
// `at_least` lets a NaN pass, as torch's ReLU does.
#ifdef __AVX512F__
INLINE __mmask16 first_lanes(long count) {
    return count >= LANES ? 0xFFFF : count > 0 ? (1 << count) - 1 : 0;
}
INLINE Vector load(const float *from, long count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
INLINE void store(float *to, Vector values, long count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), values);
}
INLINE Vector broadcast(const float *from) { return _mm512_set1_ps(*from); }
INLINE Vector at_least(Vector values, Vector floor) { return _mm512_max_ps(floor, values); }
INLINE Vector add_product(Vector sum, Vector left, Vector right) {
    return _mm512_fmadd_ps(left, right, sum);
}
INLINE void interleave(Vector even, Vector odd, Vector to[2]) {
    Bits lanes = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    to[0] = _mm512_permutex2var_ps(even, (__m512i)lanes, odd);
    to[1] = _mm512_permutex2var_ps(even, (__m512i)(lanes + 8), odd);
}
#else
INLINE __m256i first_lanes(long count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
INLINE Vector load(const float *from, long count) {
    return count >= LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}
INLINE void store(float *to, Vector values, long count) {
    count >= LANES ? _mm256_storeu_ps(to, values)
                   : _mm256_maskstore_ps(to, first_lanes(count), values);
}
INLINE Vector broadcast(const float *from) { return _mm256_set1_ps(*from); }
INLINE Vector at_least(Vector values, Vector floor) { return _mm256_max_ps(floor, values); }
INLINE Vector add_product(Vector sum, Vector left, Vector right) {
    return _mm256_fmadd_ps(left, right, sum);
}
INLINE void interleave(Vector even, Vector odd, Vector to[2]) {
    Vector low = _mm256_unpacklo_ps(even, odd), high = _mm256_unpackhi_ps(even, odd);
    to[0] = _mm256_permute2f128_ps(low, high, 0x20);
    to[1] = _mm256_permute2f128_ps(low, high, 0x31);
}
#endif

// Each lane gets two numbers, rounded to bfloat16.
INLINE Vector pair(Vector low, Vector high) {
    return (Vector)((((Bits)low + 0x8000) >> 16) | (((Bits)high + 0x8000) & 0xFFFF0000));
}

// Adds both products of each lane's pairs.
INLINE Vector add_pair_products(Vector sum, Vector left, Vector right) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, (__m512bh)left, (__m512bh)right);
#else
    sum = add_product(sum, (Vector)((Bits)left & 0xFFFF0000), (Vector)((Bits)right & 0xFFFF0000));
    return add_product(sum, (Vector)((Bits)left << 16), (Vector)((Bits)right << 16));
#endif
}

// Interleaving the two halves of the rows, log2(LANES) times, transposes them.
INLINE void transpose(Vector rows[LANES]) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        Vector mixed[LANES];
        UNROLLED for (int row = 0; row < LANES / 2; row++)
            interleave(rows[row], rows[row + LANES / 2], &mixed[2 * row]);
        UNROLLED for (int row = 0; row < LANES; row++) rows[row] = mixed[row];
    }
}
