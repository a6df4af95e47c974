//! What the loader knows of an object that it has mapped: its names, and its dynamic symbols.

use core::iter::successors;

use crate::Text;

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const STB_GLOBAL: u8 = 1;

/// The start of the loader's record of an object.
#[repr(C)]
pub struct LinkMap {
    pub(crate) base: *const u8,
    pub(crate) name: Text,
    dynamic: *const [usize; 2],
    next: *const Self,
    previous: *const Self,
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    _other: u8,
    section: u16,
    _rest: [usize; 2],
}

/// As `DT_GNU_HASH` has it.
pub fn hash(name: Text) -> u32 {
    name.bytes().fold(5381, |hash: u32, byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

/// An element of a table that the loader would read too.
fn element<T>(table: usize, index: usize) -> &'static T {
    // SAFETY: every index comes from the object's own tables, and the loader's lock keeps it mapped.
    unsafe { &*(table as *const T).wrapping_add(index) }
}

impl LinkMap {
    /// This one and those that were loaded after it.
    pub fn onward(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: the loader's lock keeps the list as it is.
        successors(Some(self), |object| unsafe { object.next.as_ref() })
    }

    /// All objects of its namespace.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: the loader's lock keeps the list as it is.
        successors(Some(self), |object| unsafe { object.previous.as_ref() }).chain(self.onward().skip(1))
    }

    fn entries(&self, tag: usize) -> impl Iterator<Item = usize> {
        let first = Some(self.dynamic).filter(|first| !first.is_null());
        let all =
            successors(first, |entry| Some(entry.wrapping_add(1))).map(|at| element::<[usize; 2]>(at as usize, 0));
        all.take_while(|entry| entry[0] != 0).filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader has made the entry an address, unless it could not write there.
    fn table(&self, tag: usize) -> Option<usize> {
        self.entries(tag)
            .next()
            .map(|at| if at < self.base as usize { at.wrapping_add(self.base as usize) } else { at })
    }

    fn strings(&self, tag: usize) -> impl Iterator<Item = Text> {
        let table = self.table(DT_STRTAB);
        self.entries(tag).filter_map(move |offset| Some(Text(table?.wrapping_add(offset) as *const u8)))
    }

    pub(crate) fn needed(&self) -> impl Iterator<Item = Text> {
        self.strings(DT_NEEDED)
    }

    pub(crate) fn soname(&self) -> Option<Text> {
        self.strings(DT_SONAME).next()
    }

    fn symbols(&self, indexes: impl Iterator<Item = usize>) -> impl Iterator<Item = (Text, &Symbol)> {
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        indexes.filter_map(move |index| {
            let symbol = element::<Symbol>(tables?.0, index);
            Some((Text(tables?.1.wrapping_add(symbol.name as usize) as *const u8), symbol))
        })
    }

    /// The symbols that are in no GNU hash table. In either kind of table the second word counts them.
    fn unhashed(&self) -> impl Iterator<Item = (Text, &Symbol)> {
        let table = self.table(DT_GNU_HASH).or_else(|| self.table(DT_HASH));
        self.symbols(0..table.map_or(0, |table| *element::<u32>(table, 1) as usize))
    }

    /// The symbols that it cannot do without.
    pub(crate) fn imports(&self) -> impl Iterator<Item = Text> {
        self.unhashed()
            .filter(|(_, symbol)| symbol.section == 0 && symbol.info >> 4 == STB_GLOBAL)
            .map(|(name, _)| name)
    }

    pub(crate) fn defines(&self, wanted: Text) -> bool {
        let is_it = |(name, symbol): (Text, &Symbol)| symbol.section != 0 && name.bytes().eq(wanted.bytes());
        let Some(table) = self.table(DT_GNU_HASH) else { return self.unhashed().any(is_it) };
        let word = |index: usize| *element::<u32>(table, index) as usize;
        let (count, first, buckets) = (word(0), word(1), word(2).wrapping_mul(2).wrapping_add(4));
        let start = (hash(wanted) as usize).checked_rem(count).map(|bucket| word(buckets.wrapping_add(bucket)));
        let goes_on = |index: usize| word(buckets.wrapping_add(count).wrapping_add(index.wrapping_sub(first))) & 1 == 0;
        let chain =
            successors(start.filter(|start| *start != 0), |index| goes_on(*index).then(|| index.wrapping_add(1)));
        self.symbols(chain).any(is_it)
    }
}
