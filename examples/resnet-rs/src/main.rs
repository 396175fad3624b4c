//! ResNet-18 on the tch crate. It knows nothing of layerdiff.
//!
//!     LIBTORCH_USE_PYTORCH=1 cargo build
//!     resnet-rs WEIGHTS.safetensors IMAGE.ppm
//!
//! Like any tch program, it needs PyTorch's `lib` directory on `LD_LIBRARY_PATH`.

use tch::nn::{ModuleT, VarStore};
use tch::vision::{imagenet, resnet};
use tch::{Device, Kind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, weights, picture] = arguments.as_slice() else {
        return Err("usage: resnet-rs WEIGHTS.safetensors IMAGE.ppm".into());
    };

    let mut store = VarStore::new(Device::Cpu);
    let network = resnet::resnet18(&store.root(), imagenet::CLASS_COUNT);
    store.load(weights)?;

    let batch = imagenet::load_image(picture)?.unsqueeze(0);
    let logits = tch::no_grad(|| network.forward_t(&batch, false));
    let (probability, label) = logits.softmax(1, Kind::Float).max_dim(1, false);
    println!(
        "class {}, probability {:.6}",
        label.int64_value(&[0]),
        probability.double_value(&[0])
    );
    Ok(())
}
