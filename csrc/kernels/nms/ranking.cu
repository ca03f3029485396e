// A block ranks a list. It sorts stably first, which is fast, and follows the legacy sort's steps
// only if that shows equal scores among the best.
#include "core/cuda_status.h"
#include "kernels/common/extremes.cuh"
#include "kernels/nms/legacy_sort.cuh"

namespace opregistry::kernels {
namespace {

constexpr int kRankThreads = 1024;

template <class T>
struct RankJob {
  Lists<T> lists;
  int limit;
  Sorting sorting;
  bool only_to_cut;
  int room, shared_room;  // for a list's best items
  // These have a part for each list, and are null where no list needs them.
  Candidate<T>* spare;
  legacy_sort::BlockTeam team;
};

template <class T>
__device__ __noinline__ bool has_nan(const Candidate<T>* items, int size) {
  bool found = false;
  for_each_score(items, size, [&](int, T score) { found |= score != score; });
  return __syncthreads_or(found);
}

// The first position whose score equals the next one's, or `size`.
template <class T>
__device__ int first_tie(const Candidate<T>* sorted, int size) {
  int first = threadIdx.x;
  while (first + 1 < size && sorted[first].score != sorted[first + 1].score) first += blockDim.x;
  if (!__syncthreads_or(first + 1 < size)) return size;
  return reduce_group(first + 1 < size ? first : size, blockDim.x, Least{});
}

// Where a list's best items go if shared memory is too small. A heap needs padding and alignment.
__host__ __device__ int64_t place_in_spare(int64_t first, int64_t list) {
  return round_up(first, 2) + list * (legacy_sort::kHeapPadding + 2);
}

template <class T>
__global__ void __launch_bounds__(kRankThreads) rank_kernel(const RankJob<T> job) {
  extern __shared__ uint4 memory[];
  const Span span = job.lists.spans[blockIdx.x];
  const int size = span.size, count = min(job.limit, size);
  __syncthreads();
  if (threadIdx.x == 0) job.lists.size(blockIdx.x) = count;
  if (count == 0 || size == 1 || (count == size && job.only_to_cut)) return;

  Candidate<T>* const items = job.lists.items + span.first;
  const legacy_sort::BlockTeam team = {job.team.from_left + span.first,
                                       job.team.from_right + span.first};
  if (job.sorting == Sorting::NthElement && !has_nan(items, size)) {
    if (count < size) legacy_sort::nth_element(team, items, size, count);
    return;
  }

  // One more than is kept shows a tie across the cut.
  const int wanted = min(count + 1, size), room = min(job.room, size);
  Candidate<T>* const shared = reinterpret_cast<Candidate<T>*>(memory);
  Candidate<T>* const sorted =
      room <= job.shared_room ? shared : job.spare + place_in_spare(span.first, blockIdx.x);
  sort_best(items, size, wanted, sorted, room);
  const int distinct = job.sorting == Sorting::Stable ? wanted : first_tie(sorted, wanted);
  if (distinct < wanted && !has_nan(items, size)) {
    if (job.sorting == Sorting::PartialSort) {
      // Two calls, so that the first is compiled for shared memory.
      if (sorted == shared) legacy_sort::block_partial_sort(items, size, count, distinct, shared);
      else legacy_sort::block_partial_sort(items, size, count, distinct, sorted);
      return;
    }
    legacy_sort::split_into_short_runs(team, items, size, [&](int first, int length) {
      return first < count &&
             (first + length > wanted || first_tie(sorted + first, length) < length);
    });
    __syncthreads();
    sort_best(items, size, wanted, sorted, room);
  }
  for (int i = threadIdx.x; i < count; i += blockDim.x) sorted[i] = items[sorted[i].index];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) items[i] = sorted[i];
}

// An item's rank is the number of items that precede it. Counting them is quadratic, but the whole
// device shares it. Each lane has an item, and the block's warps share the counting.
template <class T>
__global__ void __launch_bounds__(kRankThreads) count_kernel(Lists<T> lists, Lists<T> ranked) {
  __shared__ int ranks[kWarp];
  __shared__ Bits<T> keys[kRankThreads];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, own = blockIdx.x * kWarp + lane;
  const Span span = lists.spans[blockIdx.y];
  if (blockIdx.x == 0 && threadIdx.x == 0)
    ranked.spans[blockIdx.y] = {span.first, min(span.size, ranked.longest)};
  if (blockIdx.x * kWarp >= span.size) return;
  if (warp == 0) ranks[lane] = 0;
  const Candidate<T>* items = lists.items + span.first;
  const Candidate<T> item = items[min(own, span.size - 1)];
  const Bits<T> key = key_of(item.score);
  int better = 0;
  for (int first = warp * kWarp; first < span.size; first += kRankThreads) {
    keys[threadIdx.x] = first + lane < span.size ? key_of(items[first + lane].score) : 0;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      const Bits<T> other = keys[warp * kWarp + i];
      better += first + i < own ? other >= key : other > key;
    }
    __syncwarp();
  }
  __syncthreads();
  atomicAdd(&ranks[lane], better);
  __syncthreads();
  if (warp == 0 && own < span.size) ranked.items[span.first + ranks[lane]] = item;
}

// What a block may ask for beside the kernel's fixed arrays.
int most_shared_bytes() {
  int device = 0, bytes = 0;
  check_status(cudaGetDevice(&device));
  check_status(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return std::min(bytes - (12 << 10), 128 << 10);
}

}  // namespace

template <class T>
void rank(Arena<Cuda>& arena, Lists<T>& lists, const Ranking& ranking) {
  if (lists.count == 0 || lists.longest == 0) return;
  const int limit = at_most(ranking.limit, lists.longest);
  const bool has_few_long_lists = lists.count <= 8 && limit > 4096 && lists.longest <= 1 << 17;
  if (has_few_long_lists && ranking.sorting == Sorting::Stable && !ranking.only_to_cut) {
    const Lists<T> ranked = {arena.take<Candidate<T>>(lists.room), arena.take<Span>(lists.count),
                             lists.count, limit, lists.room};
    const dim3 grid(blocks_for(lists.longest, kWarp), lists.count);
    count_kernel<<<grid, kRankThreads, 0, arena.stream()>>>(lists, ranked);
    lists = ranked;
    return;
  }

  // With some room to spare, the search for the cut can stop early.
  const int room = std::min(limit + limit / 8 + 64, lists.longest);
  int bytes = (std::min(room, 1 << 20) + legacy_sort::kHeapPadding) * sizeof(Candidate<T>);
  if (bytes > 32 << 10) {
    const int most = most_shared_bytes();
    bytes = std::min(bytes, most);
    check_status(
        cudaFuncSetAttribute(rank_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  const int shared_room = bytes / sizeof(Candidate<T>) - legacy_sort::kHeapPadding;
  RankJob<T> job = {lists, limit, ranking.sorting, ranking.only_to_cut, room, shared_room};
  if (shared_room < room)
    job.spare = arena.take<Candidate<T>>(place_in_spare(lists.room, lists.count));
  if (ranking.sorting == Sorting::Sort || ranking.sorting == Sorting::NthElement)
    job.team = {arena.take<int>(lists.room), arena.take<int>(lists.room)};
  const int threads = lists.longest > kBlock ? kRankThreads : kBlock;
  rank_kernel<<<lists.count, threads, bytes, arena.stream()>>>(job);
  lists.longest = limit;
}

template void rank(Arena<Cuda>&, Lists<float>&, const Ranking&);
template void rank(Arena<Cuda>&, Lists<double>&, const Ranking&);

}  // namespace opregistry::kernels
