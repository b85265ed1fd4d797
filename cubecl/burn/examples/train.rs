//! Trains a small network with Burn, and resumes from a checkpoint when the driver is killed.
//!
//! The network learns `sin(3x) / 2 + y²`. The same training on Burn's CPU backend, with no crash, has to
//! give the same losses.

use anyhow::{Result, ensure};
use burn::nn::loss::{MseLoss, Reduction};
use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::*;

const STEPS: usize = 120;
const CHECKPOINT_EVERY: usize = 20;
const KILL_AT: usize = 50;
const LEARNING_RATE: f64 = 0.3;

/// The samples are the points of a square grid with this many on each side.
const SIDE: usize = 8;

#[derive(Module, Debug)]
struct Network {
    hidden: Linear,
    output: Linear,
}

impl Network {
    fn forward(&self, points: Tensor<2>) -> Tensor<2> {
        self.output.forward(self.hidden.forward(points).tanh())
    }

    /// Takes one step of gradient descent, and returns the loss from before it.
    fn learn(self, device: &Device) -> Result<(Self, f32)> {
        let at = |index: usize| index as f32 / (SIDE - 1) as f32 * 2.0 - 1.0;
        let points: [_; SIDE * SIDE] = std::array::from_fn(|i| [at(i / SIDE), at(i % SIDE)]);
        let values = points.map(|[x, y]| [(3.0 * x).sin() * 0.5 + y * y]);

        let predicted = self.forward(Tensor::from_data(points, device));
        let loss = MseLoss::new().forward(
            predicted,
            Tensor::from_data(values, device),
            Reduction::Mean,
        );
        let gradients = GradientsParams::from_grads(loss.backward(), &self);
        let network = SgdConfig::new().init().step(LEARNING_RATE, self, gradients);
        Ok((network, loss.try_into_scalar()?))
    }
}

fn main() -> Result<()> {
    let (device, cpu) = (burn_on_ze::device()?.autodiff(), Device::flex().autodiff());
    cpu.seed(1);
    let mut reference = Network {
        hidden: LinearConfig::new(2, 16).init(&cpu),
        output: LinearConfig::new(16, 1).init(&cpu),
    };
    let losses = train(reference.clone().fork(&device), &device)?;

    for (step, &loss) in losses.iter().enumerate() {
        let expected;
        (reference, expected) = reference.learn(&cpu)?;
        ensure!(
            (loss - expected).abs() < 1e-4,
            "the loss at step {step} is {loss}, and {expected} on the CPU"
        );
    }
    let (first, last) = (losses[0], losses[STEPS - 1]);
    ensure!(last < first / 2.0, "the loss went from {first} to {last}");
    ensure!(
        cubecl_ze::runtime()?.restarts() == 1,
        "the driver wasn't killed"
    );
    println!("the loss fell from {first:.4} to {last:.4}, as it does on Burn's CPU backend");
    Ok(())
}

/// Returns the loss at each step.
fn train(mut network: Network, device: &Device) -> Result<Vec<f32>> {
    let mut saved = (0, network.clone());
    let mut losses = Vec::new();
    let mut kill_at = Some(KILL_AT);
    while losses.len() < STEPS {
        let step = losses.len();
        if step % CHECKPOINT_EVERY == 0 {
            burn_on_ze::checkpoint(&network)?;
            saved = (step, network.clone());
        }
        if kill_at.take_if(|at| *at == step).is_some() {
            println!("step {step:3}: killing the driver");
            burn_on_ze::kill_the_driver()?;
        }
        match network.learn(device) {
            Ok((improved, loss)) => {
                network = improved;
                losses.push(loss);
                if step % CHECKPOINT_EVERY == 0 {
                    println!("step {step:3}: loss {loss:.4}");
                }
            }
            Err(error) => {
                burn_on_ze::recover_from(error)?;
                losses.truncate(saved.0);
                network = saved.1.clone();
            }
        }
    }
    Ok(losses)
}
