//! The `fleet`, `bundle` and `database` examples in one program, with webhooks on Databases. The soak runs it beside
//! the binary, whose controllers apply no children and serve no webhook.

#[path = "../../../runtime/examples/bundle.rs"]
#[expect(dead_code, reason = "this program has a `main` of its own")]
mod bundle;
#[path = "../../../runtime/examples/database.rs"]
#[expect(dead_code, reason = "this program has a `main` of its own")]
mod database;
#[path = "../../../runtime/examples/fleet.rs"]
#[expect(dead_code, reason = "this program has a `main` of its own")]
mod fleet;

use watchkeep::{Manager, Result, webhook::Webhook};

use self::database::Database;

#[tokio::main]
async fn main() -> Result<()> {
    let mut manager = Manager::from_args("soak-operators").await?;
    manager.add_webhook(Webhook::mutating("time-zone", async |mut db: Database, _| {
        db.spec.settings.entry("TZ".into()).or_insert("UTC".into());
        Ok(db)
    }));
    manager.add_webhook(Webhook::validating("image", async |db: Database, review| {
        if !db.spec.image.contains(':') {
            review.refuse("spec.image", "needs a tag");
        }
        Ok(())
    }));
    Ok(database::operator(bundle::operator(fleet::operator(manager))).run().await?)
}
