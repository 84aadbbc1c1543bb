create table lockers (id integer primary key, holder text);
create table charges (id integer primary key, locker_id integer references lockers, amount numeric);
insert into lockers values (1, null), (2, 'Zoë');
