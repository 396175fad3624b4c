// Usage: nodes, or layers TYPE, or unknown TYPE. It computes a graph with no scheduler and no marks on its
// leaves, and prints a hash of each result.
#include <ggml-cpu.h>

#include <cmath>
#include <cstdio>
#include <string_view>
#include <vector>

namespace {

class Graph {
 public:
  Graph() : context(ggml_init({size_t{16} << 20, nullptr, false})) {}
  Graph(const Graph&) = delete;
  ~Graph() { ggml_free(context); }

  ggml_context* const context;

  // The tests' reference has the same values.
  ggml_tensor* values(std::vector<int64_t> sizes, ggml_type type = GGML_TYPE_F32) {
    ggml_tensor* tensor = ggml_new_tensor(context, type, static_cast<int>(sizes.size()), sizes.data());
    std::vector<float> all(ggml_nelements(tensor));
    for (float& value : all) {
      ++count_;
      value = static_cast<float>(std::sin(count_ * count_ / 7) * std::sin(count_ * count_ / 11));
    }
    const std::vector<float> importance(sizes[0], 1);
    ggml_quantize_chunk(type, all.data(), tensor->data, 0, ggml_nrows(tensor), sizes[0],
                        ggml_quantize_requires_imatrix(type) ? importance.data() : nullptr);
    return tensor;
  }

  ggml_tensor* given(const std::vector<int32_t>& numbers) const {
    ggml_tensor* tensor = ggml_new_tensor_1d(context, GGML_TYPE_I32, std::ssize(numbers));
    std::copy(numbers.begin(), numbers.end(), static_cast<int32_t*>(tensor->data));
    return tensor;
  }

  // It hides the later keys, and has the distance of the others.
  ggml_tensor* mask(int64_t size) const {
    ggml_tensor* tensor = ggml_new_tensor_2d(context, GGML_TYPE_F16, size, size);
    for (int64_t at = 0; at < size * size; ++at) {
      const int64_t distance = at % size - at / size;
      static_cast<ggml_fp16_t*>(tensor->data)[at] =
          ggml_fp32_to_fp16(distance > 0 ? -INFINITY : static_cast<float>(distance));
    }
    return tensor;
  }

  void compute(const std::vector<ggml_tensor*>& results) const {
    ggml_cgraph* graph = ggml_new_graph(context);
    for (ggml_tensor* result : results) {
      ggml_set_output(result);
      ggml_build_forward_expand(graph, result);
    }
    ggml_backend_t backend = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(backend, 1);
    ggml_backend_graph_compute(backend, graph);
    ggml_backend_free(backend);
    for (const ggml_tensor* result : results)
      std::printf("%zx\n", std::hash<std::string_view>()(
                               {static_cast<const char*>(result->data), ggml_nbytes(result)}));
  }

 private:
  double count_ = 0;
};

void compute_every_node() {
  Graph graph;
  ggml_context* const c = graph.context;
  ggml_tensor *x = ggml_scale(c, graph.values({32, 6, 4}), 3), *row = graph.values({32}),
              *positive = ggml_exp(c, x);
  ggml_tensor *keys = graph.values({32, 6, 2}, GGML_TYPE_F16),
              *values = graph.values({32, 6, 2}, GGML_TYPE_F16);
  ggml_tensor *image = graph.values({9, 8, 4, 2}), *kernel = graph.values({3, 2, 4, 5}, GGML_TYPE_F16);
  ggml_tensor *positions = graph.given({3, 4, 90, 700}), *scores = ggml_mul_mat(c, keys, x);
  std::vector<ggml_tensor*> results{
      ggml_add(c, x, row),
      ggml_sub(c, x, graph.values({16, 3})),
      ggml_mul(c, x, row),
      ggml_div(c, x, positive),
      ggml_add_inplace(c, ggml_sqr(c, x), row),
      ggml_sqrt(c, positive),
      ggml_log(c, positive),
      ggml_sin(c, x),
      ggml_cos(c, x),
      ggml_leaky_relu(c, x, 0.2F, false),
      ggml_scale_bias(c, x, 2, 1),
      ggml_clamp(c, ggml_dup(c, x), -1, 2),
      ggml_sum(c, positive),
      ggml_sum_rows(c, x),
      ggml_mean(c, x),
      ggml_cumsum(c, x),
      ggml_cont(c, ggml_permute(c, x, 1, 2, 0, 3)),
      ggml_cast(c, x, GGML_TYPE_BF16),
      ggml_repeat(c, row, x),
      ggml_concat(c, x, positive, 1),
      ggml_pad(c, x, 1, 2, 0, 0),
      ggml_pad_ext(c, x, 1, 2, 3, 0, 0, 0, 0, 0),
      ggml_get_rows(c, ggml_reshape_2d(c, x, 32, 24), graph.given({5, 1})),
      ggml_get_rows(c, graph.values({32, 7}, GGML_TYPE_Q8_0), graph.given({6, 0, 2})),
      ggml_norm(c, x, 0.5F),
      ggml_rms_norm(c, x, 0.5F),
      ggml_l2_norm(c, x, 12),
      ggml_group_norm(c, image, 2, 0.5F),
      ggml_conv_2d(c, kernel, image, 2, 1, 1, 0, 1, 2),
      ggml_conv_2d_direct(c, kernel, image, 2, 1, 1, 0, 1, 2),
      ggml_conv_1d(c, graph.values({3, 6, 5}, GGML_TYPE_F16), graph.values({32, 6}), 2, 1, 2),
      ggml_pool_2d(c, image, GGML_OP_POOL_MAX, 3, 2, 2, 1, 1, 0),
      ggml_pool_2d(c, image, GGML_OP_POOL_AVG, 3, 2, 2, 1, 1, 0),
      ggml_rope(c, x, positions, 16, GGML_ROPE_TYPE_NORMAL),
      ggml_rope_ext(c, x, positions, ggml_exp(c, graph.values({16})), 32, GGML_ROPE_TYPE_NEOX, 64, 500, 0.25F,
                    1, 1.5F, 32, 1),
      ggml_soft_max(c, ggml_diag_mask_inf(c, scores, 1)),
      ggml_soft_max_ext(c, scores, graph.mask(6), 0.3F, 8),
      ggml_flash_attn_ext(c, x, keys, values, nullptr, 0.2F, 0, 0),
      ggml_flash_attn_ext(c, x, keys, values, graph.mask(6), 0.2F, 8, 0),
      ggml_flash_attn_ext(c, x, keys, values, graph.mask(6), 0.2F, 0, 2)};
  for (int op = 0; op <= GGML_UNARY_OP_GELU_ERF; ++op) {
    if (op != GGML_UNARY_OP_STEP) results.push_back(ggml_unary(c, x, static_cast<ggml_unary_op>(op)));
  }
  for (const ggml_glu_op op : {GGML_GLU_OP_REGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_SWIGLU,
                               GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU_QUICK})
    results.insert(results.end(),
                   {ggml_glu(c, x, op, false), ggml_glu(c, x, op, true), ggml_glu_split(c, x, positive, op)});
  graph.compute(results);
}

// Two layers, whose first weight has that type.
void compute_layers(ggml_type type, bool has_unknown_node) {
  Graph graph;
  ggml_tensor *first = graph.values({256, 16}, type), *second = graph.values({16, 8}),
              *input = graph.values({256, 5});
  ggml_tensor* hidden = ggml_mul_mat(graph.context, first, input);
  hidden = has_unknown_node ? ggml_roll(graph.context, hidden, 1, 0, 0, 0) : ggml_relu(graph.context, hidden);
  graph.compute({ggml_mul_mat(graph.context, second, hidden)});
}

}  // namespace

int main(int count, char** words) {
  const std::string_view task = count > 1 ? words[1] : "";
  if (task == "nodes") compute_every_node();
  for (int number = 0; number < GGML_TYPE_COUNT && count > 2; ++number) {
    const auto type = static_cast<ggml_type>(number);
    const char* name = ggml_type_name(type);
    if (name != nullptr && std::string_view(name) == words[2]) compute_layers(type, task == "unknown");
  }
}
