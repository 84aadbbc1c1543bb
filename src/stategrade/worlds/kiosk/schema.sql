create table orders (
    id integer primary key,
    item text not null,
    condition text not null check (condition in ('broken', 'lost', 'used', 'fine')),
    claim text not null default 'open' check (claim in ('open', 'refunded', 'rejected'))
);
