#include "embedding/geometry.h"

#include "arrays.h"
#include "core/gpu/runtime.h"
#include "masking/geometry.h"
#include "selection/gpu/geometry.h"

namespace ngramops::test {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
constexpr int64_t kExtents[] = {1, 2, 63, 64, 65, 1025, 151936, 1 << 22, kInt32Max};

/// `parts` of `size` each cover `total`, and none is idle.
testing::AssertionResult covers(int64_t parts, int64_t size, int64_t total) {
  if (parts * size >= total && (parts - 1) * size < total) return testing::AssertionSuccess();
  return testing::AssertionFailure() << parts << " parts of " << size << " for " << total;
}

TEST(Geometry, TokenGridsCoverEveryTokenWithinTheirLimits) {
  for (const int64_t extent : kExtents) {
    for (const int64_t tokens : {extent, extent << 9}) {
      for (const int64_t most_blocks : {1, 528}) {
        for (const int64_t least : {0, 32}) {
          const detail::TokenGrid grid = detail::plan_token_grid(tokens, most_blocks, least, 256);
          EXPECT_TRUE(covers(grid.blocks, grid.per_block, tokens));
          EXPECT_LE(grid.blocks, most_blocks);
          EXPECT_GE(grid.per_block, least);
          EXPECT_TRUE(grid.tile >= 1 && grid.tile <= 256) << grid.tile;
        }
      }
    }
  }
}

TEST(Geometry, TokenTilesAreEven) { EXPECT_EQ(detail::plan_token_grid(257, 1, 1, 256).tile, 129); }

TEST(Geometry, MaskTilesCoverTheVocabularyAndFitTheirScratch) {
  for (const int64_t batch : kExtents) {
    for (const int64_t vocab : kExtents) {
      for (const int64_t largest : {int64_t{4096}, detail::kMaxTile}) {
        for (const int64_t edited : {int64_t{0}, vocab}) {
          const detail::LaunchHints hints{.largest_tile = largest, .logits_edited = edited};
          const detail::TileGrid grid = detail::plan_tiles(batch, vocab, hints, 528);
          EXPECT_TRUE(covers(grid.tiles, grid.tile_size, vocab));
          EXPECT_LE(grid.tile_size, largest);
          EXPECT_EQ(grid.tile_size % 64, 0);
        }
      }
    }
  }
}

TEST(Geometry, MaskRowsAreCutOnlyForSmallBatchesWithManyEdits) {
  const auto tiles = [](int64_t batch, int64_t edited) {
    const detail::LaunchHints hints{.largest_tile = detail::kMaxTile, .logits_edited = edited};
    return detail::plan_tiles(batch, 151936, hints, 528).tiles;
  };
  EXPECT_GT(tiles(1, 151936), 8);
  EXPECT_EQ(tiles(1, 100), 1);
  EXPECT_EQ(tiles(1024, 151936), 1);
}

TEST(Geometry, ClustersShrinkWithTheRow) {
  EXPECT_EQ(detail::plan_cluster(300000, 8192, 8), 8);
  EXPECT_EQ(detail::plan_cluster(300000, 8192, 7), 4);
  EXPECT_EQ(detail::plan_cluster(16384, 8192, 8), 2);
  EXPECT_EQ(detail::plan_cluster(300000, 8192, 0), 1);
}

/// Its 132 multiprocessors hold only 15 clusters of 8.
constexpr detail::cuda::DeviceFacts h100(int max_cluster) {
  return {132, 233472, max_cluster, true, true, {66, 30, 15}};
}

TEST(Geometry, ClustersShrinkUntilTheBatchTakesOneWave) {
  EXPECT_EQ(h100(8).cluster_for(15), 8);
  EXPECT_EQ(h100(8).cluster_for(16), 4);
  EXPECT_EQ(h100(8).cluster_for(30), 4);
  EXPECT_EQ(h100(8).cluster_for(32), 2);
  EXPECT_EQ(h100(8).cluster_for(67), 1);
  EXPECT_EQ(h100(8).cluster_for(kInt32Max << 9), 1);
  EXPECT_EQ(h100(2).cluster_for(1), 2);
  EXPECT_EQ(h100(1).cluster_for(1), 1);
}

TEST(Geometry, SlicesHoldARowAtAnyAlignment) {
  for (const int64_t rows : kExtents) {
    for (const int64_t width : kExtents) {
      for (const int most : {1, 2, 8}) {
        const detail::SliceGrid grid = detail::plan_slices(width, 4, h100(most).cluster_for(rows));
        const int64_t step = int64_t{detail::kSelectThreads} * detail::kChunkBytes * grid.cluster;
        EXPECT_TRUE(covers(grid.maxima, step << grid.maxima_shift, 4 * width + 15));
        EXPECT_LE(grid.cluster, most);
        EXPECT_LE(grid.maxima, 32);
      }
    }
  }
}

constexpr int kRoomOfAnH100 = 166256;

TEST(Geometry, TagsHoldARowAndFitTheirRoom) {
  for (const int64_t rows : kExtents) {
    for (int64_t width = 1; width <= 1 << 22; width += 4093) {
      for (const int room : {0, 35000, 100000, kRoomOfAnH100, 1000000}) {
        for (const int most : {1, 8}) {
          const detail::SliceGrid plain =
              detail::plan_slices(width, 4, h100(most).cluster_for(rows));
          const detail::SliceGrid grid = detail::plan_tags(plain, width, room, most);
          const int64_t step = int64_t{detail::kSelectThreads} * detail::kChunkBytes * grid.cluster;
          ASSERT_TRUE(covers(grid.maxima, step << grid.maxima_shift, 4 * width + 15));
          ASSERT_LE(grid.cluster, most);
          if (grid.tagged_steps == 0) continue;
          ASSERT_TRUE(covers(grid.tagged_steps, step, 4 * width + 15));
          ASSERT_LE(grid.shared_bytes(4), room);
          ASSERT_LE(grid.maxima << grid.maxima_shift, 32);
        }
      }
    }
  }
}

TEST(Geometry, ClustersGrowUntilTagsFit) {
  if (detail::cuda::kPortable) GTEST_SKIP() << "a portable build has no room for tags";
  const auto tagged_cluster = [](int64_t rows, int64_t width, int most = 8) {
    const detail::SliceGrid plain = detail::plan_slices(width, 4, h100(most).cluster_for(rows));
    const detail::SliceGrid grid = detail::plan_tags(plain, width, kRoomOfAnH100, most);
    return grid.tagged_steps > 0 ? grid.cluster : 0;
  };
  EXPECT_EQ(tagged_cluster(1024, 151936), 1);
  EXPECT_EQ(tagged_cluster(1024, 262144), 2);
  EXPECT_EQ(tagged_cluster(1024, 1200000), 8);
  EXPECT_EQ(tagged_cluster(1024, 1 << 22), 0);
  EXPECT_EQ(tagged_cluster(1024, 262144, 1), 0);
  EXPECT_EQ(tagged_cluster(1024, 32000), 0);
  EXPECT_EQ(tagged_cluster(1, 151936), 0);
}

}  // namespace
}  // namespace ngramops::test
