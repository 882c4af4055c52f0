//! The release that this process brings, read from the environment.

use std::ffi::OsString;

use super::{
    image::{INFRA_DNSMASQ, Image, RELEASED, TEST_ANSIBLETEST, TEST_HORIZONTEST, TEST_TOBIKO},
    images::Images,
};
use crate::BadSetting;

const VERSION: &str = "OPENSTACK_RELEASE_VERSION";

/// Variables that win over an image's own.
const OVERRIDES: [(&str, Image); 4] = [
    ("RELATED_IMAGE_NEUTRON_API_IMAGE_URL_DEFAULT", INFRA_DNSMASQ),
    ("TEST_ANSIBLETEST_IMAGE_URL_DEFAULT", TEST_ANSIBLETEST),
    ("TEST_HORIZONTEST_IMAGE_URL_DEFAULT", TEST_HORIZONTEST),
    ("TEST_TOBIKO_IMAGE_URL_DEFAULT", TEST_TOBIKO),
];

/// An OpenStack version and its default images.
#[derive(Clone, Debug)]
pub struct Release {
    pub version: String,
    pub images: Images,
}

impl Release {
    /// Reads a release through `variable`, which is usually `|name| std::env::var_os(name)`.
    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, BadSetting> {
        let text = |name: &str| {
            let value = variable(name).map(OsString::into_string).transpose();
            value.map_err(|_| BadSetting::new(name, "is not valid UTF-8"))
        };
        let version = text(VERSION)?.filter(|version| !version.is_empty());
        let mut version = version.ok_or_else(|| {
            BadSetting::new(VERSION, "must be set to the OpenStack version of this release")
        })?;
        if variable("OPENSTACK_RELEASE_VERSION_SCHEME").is_some_and(|s| s == "csvEpochAppend") {
            let operator = variable("OPERATOR_CONDITION_NAME").unwrap_or_default();
            version.extend(epoch_suffix(&operator.to_string_lossy()));
        }

        let own = RELEASED.iter().map(|&(stem, image)| (image_variable(stem), image));
        let mut images = Images::default();
        for (name, image) in own.chain(OVERRIDES.map(|(name, image)| (name.into(), image))) {
            images.single.extend(text(&name)?.map(|url| (image, url)));
        }
        Ok(Self { version, images })
    }
}

fn image_variable(stem: &str) -> String {
    format!("RELATED_IMAGE_{stem}_IMAGE_URL_DEFAULT")
}

/// The first match of `\.[0-9]{10,}\.p`.
fn epoch_suffix(operator: &str) -> Option<String> {
    let is_epoch = |part: &str| part.len() >= 10 && part.bytes().all(|b| b.is_ascii_digit());
    let mut pairs = operator.split('.').skip(1).zip(operator.split('.').skip(2));
    let (epoch, _) = pairs.find(|(part, next)| is_epoch(part) && next.starts_with('p'))?;
    Some(format!(".{epoch}.p"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use serde_json::json;

    use super::*;

    fn read(variables: &[(&str, &[u8])]) -> Result<Release, BadSetting> {
        Release::read(|name| {
            let mut all = variables.iter().chain(&[(VERSION, b"1.2.3" as &[u8])]);
            all.find(|(set, _)| *set == name).map(|(_, value)| OsString::from_vec(value.to_vec()))
        })
    }

    #[test]
    fn the_epoch_is_the_first_long_number_between_a_dot_and_a_p() {
        for (operator, suffix) in [
            ("op.v1.0.0-0.1234567890.p", Some(".1234567890.p")),
            ("op.1111111111.x.22222222222.patched.3333333333.p", Some(".22222222222.p")),
            ("op.123456789.p", None),
            ("1234567890.p", None),
            ("op.1234567890", None),
            ("", None),
        ] {
            assert_eq!(epoch_suffix(operator).as_deref(), suffix, "{operator}");
        }
    }

    #[test]
    fn the_epoch_is_appended_only_under_its_scheme() {
        let operator = ("OPERATOR_CONDITION_NAME", &b"\xff.1234567890.p"[..]);
        let under = |scheme| read(&[operator, ("OPENSTACK_RELEASE_VERSION_SCHEME", scheme)]);
        assert_eq!(under(b"csvEpochAppend").unwrap().version, "1.2.3.1234567890.p");
        assert_eq!(under(b"other\xff").unwrap().version, "1.2.3");
    }

    #[test]
    fn overriding_variables_win_even_when_empty() {
        let release = read(&[
            ("RELATED_IMAGE_INFRA_DNSMASQ_IMAGE_URL_DEFAULT", b"own"),
            ("RELATED_IMAGE_NEUTRON_API_IMAGE_URL_DEFAULT", b"neutron"),
            ("RELATED_IMAGE_TEST_TOBIKO_IMAGE_URL_DEFAULT", b"own"),
            ("TEST_TOBIKO_IMAGE_URL_DEFAULT", b""),
            ("TEST_ANSIBLETEST_IMAGE_URL_DEFAULT", b"ansible"),
            ("TEST_HORIZONTEST_IMAGE_URL_DEFAULT", b"horizon"),
        ]);
        let expected = json!({
            "infraDnsmasqImage": "neutron", "neutronAPIImage": "neutron", "testTobikoImage": "",
            "testAnsibletestImage": "ansible", "testHorizontestImage": "horizon",
        });
        assert_eq!(json!(release.unwrap().images), expected);
    }

    #[test]
    fn a_value_that_cannot_be_used_is_refused_by_name() {
        assert_eq!(read(&[(VERSION, b"")]).unwrap_err().setting, VERSION);
        for name in [VERSION, "RELATED_IMAGE_KSM_IMAGE_URL_DEFAULT"] {
            assert_eq!(read(&[(name, b"\xff")]).unwrap_err().setting, name);
        }
    }
}
