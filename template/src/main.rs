use my_operator::{NAME, operator};
use watchkeep::{Manager, Result};

#[tokio::main]
async fn main() -> Result<()> {
    Ok(operator(Manager::from_args(NAME).await?).run().await?)
}
