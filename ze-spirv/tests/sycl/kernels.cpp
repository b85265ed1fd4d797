// The shapes that a SYCL compiler gives to captured pointers, structs and accessors.
//
// `cargo xtask kernels` leaves this one alone, since the compiler is a large download. With DPC++
// 2025.3 (conda-forge's `dpcpp_linux-64`):
//
//     icpx -fsycl -fsycl-device-only -fsycl-device-obj=spirv kernels.cpp -o kernels.spv
#include <sycl/sycl.hpp>

class Usm;
class Captured;
template <typename A, typename B> class Accessors;

struct Job {
    const float *from;
    float *to;
    float scale;
};

void submit(sycl::queue &queue, Job job, sycl::buffer<float> &from, sycl::buffer<float> &to) {
    const sycl::nd_range<1> range(64, 8);

    queue.parallel_for<Usm>(range, [x = job.from, y = job.to](sycl::nd_item<1> item)
                                       [[sycl::reqd_sub_group_size(16)]] {
        y[item.get_global_id(0)] = 2 * x[item.get_global_id(0)];
    });

    queue.single_task<Captured>([job] { *job.to = *job.from * job.scale; });

    queue.submit([&](sycl::handler &handler) {
        sycl::accessor x{from, handler, sycl::read_only};
        sycl::accessor y{to, handler, sycl::write_only};
        sycl::local_accessor<float> tile(8, handler);
        handler.parallel_for<Accessors<float, int>>(range, [=](sycl::nd_item<1> item) {
            tile[item.get_local_id(0)] = x[item.get_global_id(0)];
            sycl::group_barrier(item.get_group());
            y[item.get_global_id(0)] = tile[0];
        });
    });
}
