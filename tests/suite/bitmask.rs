use anyhow::Result;
use trieage::backend::Bitmask;

tests![lists_its_ids_in_order_across_words];

fn lists_its_ids_in_order_across_words() -> Result<()> {
    let mask = Bitmask::new(70, [69, 0, 31, 32, 31]);
    assert_eq!(mask.ids().collect::<Vec<_>>(), [0, 31, 32, 69]);
    assert_eq!((mask.count(), mask.words().len()), (4, 3));
    assert!(mask.allows(69) && !mask.allows(68) && !mask.allows(1000));
    Ok(())
}
