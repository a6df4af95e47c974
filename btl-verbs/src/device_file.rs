//! Device files: what to do on which adapter, in INI form. Parsing does no I/O.

use railmpi_btl_api::{Error, Kind, Settings};

/// What the files say about one adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub use_eager_rdma: Option<bool>,
    pub mtu: Option<u32>,
    pub max_inline_data: Option<u32>,
    pub ignore_device: Option<bool>,
    pub use_shared_receive_queue: Option<bool>,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Section {
    /// Vendor 0 stands for any adapter.
    vendors: Vec<u32>,
    /// None stands for all of the vendor's.
    parts: Vec<u32>,
    tuning: Tuning,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct DeviceFile {
    sections: Vec<Section>,
    pub warnings: Vec<String>,
}

impl DeviceFile {
    /// The files that the user has named, and then the built-in one.
    pub(crate) fn read_all(settings: &Settings) -> Result<Vec<Self>, Error> {
        let read = |name: &str| {
            let bytes = std::fs::read(name).map_err(|cause| Error::os(format_args!("read device file {name}"), cause));
            Self::parse(name, &bytes?)
        };
        let names = settings.text(&crate::params::DEVICE_FILES);
        let names = names.split([':', ',']).map(str::trim).filter(|name| !name.is_empty());
        names.map(read).chain([Ok(Self::built_in())]).collect()
    }

    pub(crate) fn built_in() -> Self {
        Self::parse("devices.ini", include_bytes!("devices.ini")).expect("the built-in file is valid")
    }

    /// # Errors
    /// The first mistake, with `name`, its line and its field.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let text = String::from_utf8_lossy(bytes);
        let at = |line: usize, what: &str| format!("device file {name}, line {line}: {what}");
        let (mut sections, mut warnings) = (Vec::<(usize, Section)>::new(), Vec::new());
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'))) {
            let wrong = |what: &str| Error::new(at(number, what));
            let line = line.split(['#', ';']).next().unwrap_or_default().trim();
            if line.contains('\0') {
                return Err(wrong("this is not UTF-8 text; save the file as UTF-8"));
            } else if line.starts_with('[') {
                sections.push((number, Section::default()));
            } else if !line.is_empty() {
                let (field, value) = line.split_once('=').ok_or_else(|| wrong("write [a name], or field = value"))?;
                let (field, value) = (field.trim().to_lowercase(), value.trim().trim_matches(['"', '\'']));
                let (_, section) =
                    sections.last_mut().ok_or_else(|| wrong(&format!("{field} precedes every [name]")))?;
                match section.set(&field, value) {
                    Some(Ok(())) => {}
                    Some(Err(takes)) => return Err(wrong(&format!("{field} cannot be \"{value}\": it takes {takes}"))),
                    None => warnings.push(at(number, &format!("the field {field} is unknown, and is ignored"))),
                }
            }
        }
        if let Some((number, _)) = sections.iter().find(|(_, section)| section.vendors.is_empty()) {
            return Err(Error::new(at(*number, "this section has no vendor_id; write 0 for any adapter")));
        }
        Ok(Self { sections: sections.into_iter().map(|(_, section)| section).collect(), warnings })
    }
}

impl Section {
    /// `None` if there is no such field. An error says what the field takes.
    fn set(&mut self, field: &str, value: &str) -> Option<Result<(), String>> {
        let number = |text: &str, most: u32| {
            Kind::Number(0, most.into()).normalize(text).map(|digits| digits.parse().expect("it is within its bounds"))
        };
        let list = || value.trim_end_matches(',').split(',').map(|id| number(id, u32::MAX)).collect::<Result<_, _>>();
        let switch = || Kind::Switch.normalize(value).map(|word| Some(word == "true"));
        let mtu = || number(value, 4096).ok().filter(|mtu: &u32| *mtu >= 256 && mtu.is_power_of_two());
        let tuning = &mut self.tuning;
        Some(match field {
            "vendor_id" => list().map(|ids| self.vendors = ids),
            "vendor_part_id" => list().map(|ids| self.parts = ids),
            "use_eager_rdma" => switch().map(|on| tuning.use_eager_rdma = on),
            "use_shared_receive_queue" => switch().map(|on| tuning.use_shared_receive_queue = on),
            "ignore_device" => switch().map(|on| tuning.ignore_device = on),
            "max_inline_data" => number(value, 4096).map(|most| tuning.max_inline_data = Some(most)),
            "mtu" => mtu().map(|mtu| tuning.mtu = Some(mtu)).ok_or_else(|| "256, 512, 1024, 2048 or 4096".into()),
            _ => return None,
        })
    }

    /// How closely the section names an adapter, if it does. Less is closer.
    fn distance(&self, vendor: u32, part: u32) -> Option<u8> {
        match self.vendors.contains(&vendor) {
            true if self.parts.contains(&part) => Some(0),
            true if self.parts.is_empty() => Some(1),
            _ => (self.vendors == [0]).then_some(2),
        }
    }
}

/// Each field comes from the first file that sets it, and there from the closest section.
pub fn tuning(files: &[DeviceFile], vendor: u32, part: u32) -> Tuning {
    let mut found = Tuning::default();
    for (file, distance) in files.iter().flat_map(|file| (0..3).map(move |distance| (file, Some(distance)))) {
        for Section { tuning, .. } in file.sections.iter().filter(|it| it.distance(vendor, part) == distance) {
            found = Tuning {
                use_eager_rdma: found.use_eager_rdma.or(tuning.use_eager_rdma),
                mtu: found.mtu.or(tuning.mtu),
                max_inline_data: found.max_inline_data.or(tuning.max_inline_data),
                use_shared_receive_queue: found.use_shared_receive_queue.or(tuning.use_shared_receive_queue),
                ignore_device: found.ignore_device.or(tuning.ignore_device),
            };
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "[adapter]\nvendor_id = 0x2c9\nvendor_part_id = 4119,4120\nuse_eager_rdma = 0\nmtu = 2048\n";

    fn parse(text: &str) -> Result<DeviceFile, Error> {
        DeviceFile::parse("site.ini", text.as_bytes())
    }

    #[test]
    fn files_as_people_type_them_read_alike() {
        for text in [
            PLAIN.replace('\n', "\r\n"),
            PLAIN.replace('\n', "\r"),
            format!("\u{feff}{PLAIN}"),
            PLAIN.to_uppercase(),
            PLAIN.replace(" = ", "=").trim_end().into(),
            PLAIN.replace(' ', " \t\u{a0}").replace(',', " , ").replace('\n', "  \n\n  "),
            PLAIN.replace('\n', " # why = this\n; and that\n"),
            PLAIN
                .replace("0x2c9", "713")
                .replace("4120", "0x1018,")
                .replace("= 0\n", "= \"No\"\n")
                .replace("2048", "2K"),
        ] {
            assert_eq!(parse(&text), parse(PLAIN), "{text:?}");
        }
    }

    #[test]
    fn a_mistake_names_file_line_and_field() {
        for (right, wrong, expected) in [
            ("2048", "1500", "site.ini, line 5: mtu cannot be \"1500\""),
            ("4119,", "4119 ", "line 3: vendor_part_id"),
            ("[adapter]", "", "line 2: vendor_id precedes"),
            ("vendor_id", "vendor", "line 1: this section has no vendor_id"),
            ("mtu =", "mtu", "line 5: write"),
        ] {
            let error = parse(&PLAIN.replace(right, wrong)).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_unknown_field_is_named_in_a_warning() {
        let warnings = parse(&PLAIN.replace("mtu", "mut")).unwrap().warnings;
        assert_eq!(warnings, ["device file site.ini, line 5: the field mut is unknown, and is ignored"]);
    }

    #[test]
    fn earlier_files_and_closer_sections_win_field_by_field() {
        let files = [parse(&format!("[any]\nvendor_id=0\nmtu=512\n{PLAIN}")).unwrap(), DeviceFile::built_in()];
        let fields = |part| Some(tuning(&files, 0x2c9, part)).map(|it| (it.use_eager_rdma, it.mtu, it.max_inline_data));
        assert_eq!(fields(4119), Some((Some(false), Some(2048), Some(256))));
        assert_eq!(fields(4123), Some((None, Some(512), Some(256))));
        assert_eq!(fields(1), Some((None, Some(512), None)));
    }
}
