use watchkeep::{Manager, Result};

use my_operator::{NAME, operator};

#[tokio::main]
async fn main() -> Result<()> {
    Ok(operator(Manager::from_args(NAME).await?).run().await?)
}
