use watchkeep::{Manager, Result};

use my_operator::{NAME, operator};

#[tokio::main]
async fn main() -> Result<()> {
    let manager = Manager::from_args_with_version(NAME, env!("CARGO_PKG_VERSION")).await?;
    Ok(operator(manager).run().await?)
}
