//! The launches to time, and their results in plain Rust.

pub struct Workload {
    pub name: &'static str,
    pub work_items: [usize; 2],
    pub group_size: [usize; 2],
    pub inputs: [Vec<f32>; 2],
    pub number: u32,
    pub expected: Vec<f32>,
}

pub fn all() -> [Workload; 4] {
    [
        saxpy(1 << 20),
        matmul(128),
        reduction(1 << 18),
        mandelbrot(128, 256),
    ]
}

/// Kernels that do nothing but scatter writes.
pub fn scattered() -> [Workload; 3] {
    const COUNT: u32 = 1 << 20;
    let scatter = |name, place: fn(u32) -> u32| {
        let mut expected = vec![0.0; COUNT as usize];
        (0..COUNT).for_each(|id| expected[(place(id) % COUNT) as usize] = f32::from_bits(id));
        Workload {
            name,
            work_items: [COUNT as usize, 1],
            group_size: [256, 1],
            inputs: inputs(1),
            number: COUNT,
            expected,
        }
    };
    [
        scatter("transpose", |id| id % 1024 * 1024 + id / 1024),
        scatter("stride", |id| id.wrapping_mul(40503)),
        scatter("hash", |id| {
            let x = id.wrapping_mul(0x9e37_79b1) % COUNT;
            (x ^ x >> 10).wrapping_mul(0x85eb_ca6b)
        }),
    ]
}

/// Small whole numbers, whose sums are exact in any order.
fn inputs(count: usize) -> [Vec<f32>; 2] {
    [7, 11].map(|period| (0..count).map(|index| (index % period) as f32).collect())
}

fn saxpy(count: usize) -> Workload {
    let [x, y] = inputs(count);
    Workload {
        name: "saxpy",
        work_items: [count, 1],
        group_size: [256, 1],
        number: count as u32,
        expected: x.iter().zip(&y).map(|(x, y)| 3.0 * x + y).collect(),
        inputs: [x, y],
    }
}

fn matmul(side: usize) -> Workload {
    let [a, b] = inputs(side * side);
    let cell = |index| {
        (0..side)
            .map(|k| a[index / side * side + k] * b[k * side + index % side])
            .sum::<f32>()
    };
    Workload {
        name: "matmul",
        work_items: [side, side],
        group_size: [16, 16],
        number: side as u32,
        expected: (0..side * side).map(cell).collect(),
        inputs: [a, b],
    }
}

fn reduction(count: usize) -> Workload {
    let [x, y] = inputs(count);
    let products: Vec<f32> = x.iter().zip(&y).map(|(x, y)| x * y).collect();
    Workload {
        name: "reduction",
        work_items: [count, 1],
        group_size: [256, 1],
        number: count as u32,
        expected: products
            .chunks(256)
            .map(|group| group.iter().sum())
            .collect(),
        inputs: [x, y],
    }
}

fn mandelbrot(side: usize, limit: u32) -> Workload {
    let axis = |start: f32| {
        (0..side)
            .map(|index| start + 3.0 * index as f32 / side as f32)
            .collect()
    };
    let [xs, ys]: [Vec<f32>; 2] = [-2.0, -1.5].map(axis);
    let steps = |index: usize| {
        let (cx, cy) = (xs[index % side], ys[index / side]);
        let next = |&(x, y): &(f32, f32)| Some((x * x - y * y + cx, 2.0 * x * y + cy));
        let orbit = std::iter::successors(Some((0.0, 0.0)), next).take(limit as usize);
        orbit.take_while(|(x, y)| x * x + y * y <= 4.0).count() as f32
    };
    Workload {
        name: "mandelbrot",
        work_items: [side, side],
        group_size: [16, 16],
        number: limit,
        expected: (0..side * side).map(steps).collect(),
        inputs: [xs, ys],
    }
}
