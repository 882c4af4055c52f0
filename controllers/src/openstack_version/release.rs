//! The release that this process brings, read from the environment.

use std::{collections::BTreeMap, ffi::OsString};

use super::{
    image::{INFRA_DNSMASQ, Image, RELEASED, TEST_ANSIBLETEST, TEST_HORIZONTEST, TEST_TOBIKO},
    images::Images,
};
use crate::setting::{self, BadSetting};

const VERSION: &str = "OPENSTACK_RELEASE_VERSION";
const SCHEME: &str = "OPENSTACK_RELEASE_VERSION_SCHEME";
const OPERATOR: &str = "OPERATOR_CONDITION_NAME";
const EPOCH_SCHEME: &str = "csvEpochAppend";

/// Variables by name.
type Environment = BTreeMap<String, OsString>;

/// Variables that win over an image's own.
const OVERRIDES: [(&str, Image); 4] = [
    ("RELATED_IMAGE_NEUTRON_API_IMAGE_URL_DEFAULT", INFRA_DNSMASQ),
    ("TEST_ANSIBLETEST_IMAGE_URL_DEFAULT", TEST_ANSIBLETEST),
    ("TEST_HORIZONTEST_IMAGE_URL_DEFAULT", TEST_HORIZONTEST),
    ("TEST_TOBIKO_IMAGE_URL_DEFAULT", TEST_TOBIKO),
];

/// An OpenStack version and its default images.
#[derive(Clone, Debug, Default)]
pub struct Release {
    pub version: String,
    pub images: Images,
}

impl Release {
    /// Reads a release from `variables`, which are usually `std::env::vars_os()`.
    pub fn read(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, BadSetting> {
        let named = |(name, value): (OsString, _)| (name.to_string_lossy().into_owned(), value);
        let environment = Environment::from_iter(variables.into_iter().map(named));
        Ok(Self { version: version(&environment)?, images: images(&environment)? })
    }
}

fn version(environment: &Environment) -> Result<String, BadSetting> {
    let value = |name| environment.get(name).cloned().unwrap_or_default();
    let mut version = setting::variable(VERSION, &value(VERSION), setting::version)?;
    if version.is_empty() {
        let problem = "must be set to the OpenStack version of this release";
        return Err(BadSetting::new(VERSION, problem));
    }
    match setting::variable(SCHEME, &value(SCHEME), setting::version)?.as_str() {
        "" => {}
        EPOCH_SCHEME => match epoch_suffix(&value(OPERATOR).to_string_lossy()) {
            Some(suffix) => version += &suffix,
            None => tracing::warn!(version, "{OPERATOR} has no epoch to append to the version"),
        },
        scheme => tracing::warn!(scheme, "{SCHEME} is not {EPOCH_SCHEME}, and has no effect"),
    }
    Ok(version)
}

fn images(environment: &Environment) -> Result<Images, BadSetting> {
    let own = RELEASED.iter().map(|&(stem, image)| (image_variable(stem), image));
    let known = Vec::from_iter(own.chain(OVERRIDES.map(|(name, image)| (name.into(), image))));
    let meant_as_image = |name: &&String| name.to_uppercase().contains("RELATED_IMAGE");
    // No error, as an operator's bundle also lists images that are not OpenStack's.
    for variable in environment.keys().filter(meant_as_image) {
        if !known.iter().any(|(name, _)| name == variable) {
            tracing::warn!(variable, "this variable names no known image, and is ignored");
        }
    }

    let mut images = Images::default();
    for (name, image) in known {
        if let Some(value) = environment.get(&name) {
            images.single.insert(image, setting::variable(&name, value, setting::image)?);
        }
    }
    if images.single.values().all(String::is_empty) {
        let example = image_variable("NOVA_API");
        let problem =
            format!("none is set to an image; a release needs its images, such as {example}");
        return Err(BadSetting::new(&image_variable("*"), problem));
    }
    Ok(images)
}

pub fn image_variable(stem: &str) -> String {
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

    const KSM: &str = "RELATED_IMAGE_KSM_IMAGE_URL_DEFAULT";

    fn read(variables: &[(&str, &[u8])]) -> Result<Release, BadSetting> {
        let all = [&[(VERSION, &b"1.2.3"[..]), (KSM, b"ksm")], variables].concat();
        Release::read(
            all.iter().map(|(name, value)| (name.into(), OsString::from_vec(value.to_vec()))),
        )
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
        assert_eq!(under(b"csvEpochAppend\r\n").unwrap().version, "1.2.3.1234567890.p");
        assert_eq!(under(b"other").unwrap().version, "1.2.3");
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
            "testAnsibletestImage": "ansible", "testHorizontestImage": "horizon", "ksmImage": "ksm",
        });
        assert_eq!(json!(release.unwrap().images), expected);
    }

    #[test]
    fn a_value_that_cannot_be_used_is_refused_by_name() {
        assert_eq!(read(&[(VERSION, b"")]).unwrap_err().setting, VERSION);
        for name in [VERSION, SCHEME, KSM, "TEST_TOBIKO_IMAGE_URL_DEFAULT"] {
            for value in [&b"\xff"[..], b"'1'"] {
                assert_eq!(read(&[(name, value)]).unwrap_err().setting, name);
            }
        }
    }

    #[test]
    fn empty_images_do_not_make_a_release() {
        assert_eq!(read(&[(KSM, b" ")]).unwrap_err().setting, image_variable("*"));
    }
}
